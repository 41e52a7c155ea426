"""The grid of tasks, models and draws: from what a command asks for to its finished runs."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from step_datagen import PairFormat, StepError
from step_datagen.console import flag_of, validate, warn_of_no_effect
from step_datagen.storage import Paths, one_or_many, write_json
from step_eval.runs.folders import require_same_task, require_usable_out, tidy_runs
from step_eval.runs.labels import label_models
from step_eval.runs.loaded_tasks import Tasks, load_task, tasks_of
from step_eval.runs.records import RECORD_FILE, ModelIdentity, Record, read_record, runs_of_task
from step_eval.runs.rescoring import rescore_runs
from step_eval.runs.search import SEARCH, SEARCHED
from step_eval.tasks.catalog import Task
from step_eval.tasks.protocol import GridOptions, ProtocolChanges

if TYPE_CHECKING:
    from step_eval.runs.planning import ModelRuns


def run_grid(
    tasks: Tasks,
    models: Paths,
    out: str | os.PathLike[str],
    changes: ProtocolChanges = ProtocolChanges(),
    options: GridOptions = GridOptions(),
    pair_format: PairFormat = PairFormat(),
    *,
    shots: Sequence[int] = (),
) -> list[tuple[Path, Record]]:
    """Finish every run of these tasks and models under `out`; return their folders and records.

    With no models, it only checks the tasks' data. Several `shots` give a learning curve: each
    task is run with each number of training examples.
    """
    changes = validate(changes)
    options = validate(options)
    require_usable_out(out)
    out = Path(out)
    named = tasks_of(tasks, options.metric, pair_format)
    sizes = sorted(set(shots)) or [changes.shots]
    if options.search:
        _check_search(named, changes, sizes)
    sources = label_models([os.fspath(model) for model in one_or_many(models)])
    loaded = [sized for task in named for sized in load_task(task, options, changes, sizes)]
    if sources:
        for task, splits, sized, _ in loaded:
            require_same_task(out, task, splits, sized.applied_to(task.protocol))

    # Importing torch takes seconds, which a mistake above should not have to wait for.
    from step_eval.runs.planning import plan_after_search, plan_model

    by_model = [plan_model(*model, loaded, out, options) for model in sources.items()]
    groups = [group for of_task in zip(*by_model, strict=True) for group in of_task]
    identities = list(dict.fromkeys(group.model for group in groups))
    _warn_of_unused(named, identities, changes, options, pair_format)
    # Nothing is written until every model has passed its checks.
    _finish(groups, options)
    searched = [plan_after_search(g, loaded) for g in groups if g.loaded.task is SEARCH]
    _finish(searched, options)
    runs = [run for group in (*groups, *searched) for run in group.runs]
    return [(run.folder, read_record(run.folder)) for run in runs]


def _finish(groups: Sequence["ModelRuns"], options: GridOptions) -> None:
    """Claim the groups' folders, bring the earlier runs there up to date, and do the others."""
    from step_eval.runs.workers import finish_runs

    for group in groups:
        group.claim_folder()
    runs = [run for group in groups for run in group.runs]
    to_do = {run.folder for run in runs if not run.is_finished()}
    one_for_each_task = {g.loaded.task.curve or g.loaded.task.name: g for g in groups}.values()
    for group in one_for_each_task:
        task, splits, _, _ = group.loaded
        earlier = list(runs_of_task(group.folder.parent, task.curve))
        tidy_runs(folder for folder, _ in earlier if folder not in to_do)
        rescore_runs(earlier, task.metric, splits)
    finish_runs(runs, options.device, options.runs_per_device)
    models = list(dict.fromkeys(group.model for group in groups))
    for group in one_for_each_task:
        _note_models(list(runs_of_task(group.folder.parent, group.loaded.task.curve)), models)


def _note_models(runs: Sequence[tuple[Path, Record]], named: Sequence[ModelIdentity]) -> None:
    """Store what this command knows of its models: their stages, and the order of saved ones."""
    order = _order_of_labels([record for _, record in runs], [model.name for model in named])
    identities = {(model.name, model.fingerprint): model for model in named}
    for folder, record in runs:
        noted = record
        if known := identities.get((record.model.name, record.model.fingerprint)):
            model = replace(record.model, stages=known.stages, pretraining=known.pretraining)
            noted = replace(noted, model=model)
        if not record.trained:
            noted = replace(noted, place=order.index(record.model.name) + 1)
        if noted != record:
            write_json(folder / RECORD_FILE, noted)


def _order_of_labels(records: Sequence[Record], named: Sequence[str]) -> list[str]:
    """The models that a command compares come first. One that is named alone joins the end."""
    placed = sorted((record for record in records if record.place), key=lambda r: r.place)
    earlier = [record.model.name for record in placed]
    labels = [*named, *earlier] if len(named) > 1 else [*earlier, *named]
    return list(dict.fromkeys([*labels, *(record.model.name for record in records)]))


def _warn_of_unused(
    tasks: Sequence[Task],
    models: Sequence[ModelIdentity],
    changes: ProtocolChanges,
    options: GridOptions,
    pair_format: PairFormat,
) -> None:
    if others := [model.name for model in models if model.kind != "step"]:
        where = f"on {', '.join(others)}: here only STEP models get a prefix"
        names = "prefix_length", "prefix_learning_rate"
        warn_of_no_effect(changes, ProtocolChanges(), names, where)
    if models and all(model.kind == "plain" for model in models):
        warn_of_no_effect(changes, ProtocolChanges(), ["blend"], "without a pre-trained model")
    if not options.search:
        warn_of_no_effect(options, GridOptions(), ["trials"], "without --search")
    if not any(task.trains for task in tasks):
        warn_of_no_effect(options, GridOptions(), ["precision"], "without --train")
    if not any(task.secret for task in tasks):
        warn_of_no_effect(options, GridOptions(), ["keep_slog_predictions"], "without slog")
    if not any(task.is_users for task in tasks):
        where = "without a file of your own"
        warn_of_no_effect(options, GridOptions(), ["metric"], where)
        warn_of_no_effect(pair_format, PairFormat(), PairFormat.__struct_fields__, where)


def _check_search(tasks: Sequence[Task], changes: ProtocolChanges, sizes: Sequence[object]) -> None:
    if len(sizes) > 1:
        raise StepError("--search takes one number of --shots.")
    if all(task.name != "slog" for task in tasks):
        raise StepError("--search is for slog, which is not among the tasks.")
    if changes.recipe == "fast":
        raise StepError("--search tries the paper's range of settings. Leave out --recipe fast.")
    for name in SEARCHED:
        if getattr(changes, name) is not None:
            raise StepError(f"--search chooses {flag_of(name)}. Leave out one of the two.")
