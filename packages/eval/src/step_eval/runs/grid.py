"""The grid of tasks, models and draws: which runs a command asks for."""

import dataclasses
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from step_datagen import StepError
from step_datagen.console.flags import flag_of, validate, warn_of_no_effect
from step_datagen.storage.paths import Paths, one_or_many
from step_eval.metrics import gold_fault, score
from step_eval.runs.folders import claim_model_folder
from step_eval.runs.model_identity import identify, label_models
from step_eval.runs.records import ModelIdentity, Record, read_record
from step_eval.runs.run import Run
from step_eval.runs.search import SEARCH, SEARCHED, trial_protocol, with_best_trial
from step_eval.runs.workers import finish_runs
from step_eval.tasks.catalog import Task, tasks_named
from step_eval.tasks.data_sets import DataFiles
from step_eval.tasks.own import with_epochs_for
from step_eval.tasks.protocol import (
    MAX_DRAWS,
    GridOptions,
    Protocol,
    ProtocolChanges,
)
from step_eval.tasks.splits import Splits, require_enough
from step_trainer import PairFormat


def run_grid(
    tasks: Paths | Task | Iterable[str | os.PathLike[str] | Task],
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
    changes, options = validate(changes), validate(options)
    if "://" in os.fspath(out):
        raise StepError(f"--out {out} must be a local folder, because runs are locked there.")
    asked = [tasks] if isinstance(tasks, Task) else one_or_many(tasks)
    named = _resolve(asked, options, pair_format)
    if options.search:
        _check_search(named, changes)
    sources = label_models([os.fspath(model) for model in one_or_many(models)])
    files = DataFiles(options.data)
    sizes = sorted(set(shots)) or [changes.shots]
    if options.search and len(sizes) > 1:
        raise StepError("--search takes one number of --shots.")
    data = []
    for task in named:
        splits = task.load(files)
        for size in sizes:
            sized = validate(msgspec.structs.replace(changes, shots=size))
            _check(task, splits, sized)
            data.append((_for_size(task, size or len(splits.train), len(sizes) > 1), splits, sized))
    identities = [identify(label, source) for label, source in sources.items()]
    _warn_of_unused(named, identities, changes, options, pair_format)

    def plan(task: Task, splits: Splits, model: ModelIdentity, protocol: Protocol) -> list[Run]:
        folder = claim_model_folder(Path(out), task, splits, model, protocol, options.precision)
        runs, golds = [], [example.target for example in splits.test_pool[:8]]
        trial = score(task.metric, golds, golds)
        for n in range(protocol.draws):
            chosen, seed, name = protocol, protocol.seed_of(n), f"draw-{n:02}"
            if task is SEARCH:  # all trials share one seed, which no draw uses
                chosen, seed = trial_protocol(protocol, n), protocol.seed_of(MAX_DRAWS)
                name = f"trial-{n:02}"
            runs.append(Run(task, splits, model, chosen, n, seed, folder / name, options, trial))
        return runs

    runs: list[Run] = []
    searches: list[tuple[Task, Splits, ModelIdentity, list[Run]]] = []
    for task, splits, changes in data:
        for model in identities:
            if options.search and task.name == "slog":
                limits = msgspec.structs.replace(changes, draws=options.trials, scored_epochs=None)
                trials = plan(SEARCH, splits, model, limits.applied_to(SEARCH.protocol))
                searches.append((task, splits, model, trials))
                runs += trials
            else:
                runs += plan(task, splits, model, changes.applied_to(task.protocol_for(model.kind)))
    finish_runs(runs, options.device)

    for task, splits, model, trials in searches:
        protocol = changes.applied_to(task.protocol_for(model.kind))
        found = with_best_trial(protocol, [read_record(trial.folder) for trial in trials])
        runs += plan(task, splits, model, found)
    finish_runs(runs, options.device)
    return [(run.folder, read_record(run.folder)) for run in runs]


def _resolve(
    tasks: Sequence[str | os.PathLike[str] | Task], options: GridOptions, pair_format: PairFormat
) -> list[Task]:
    chosen: dict[str, Task] = {}
    for given in dict.fromkeys(task for task in tasks if not isinstance(task, Task)):
        for task in tasks_named(os.fspath(given), options.metric, pair_format):
            if chosen.setdefault(task.name, task) is not task:
                raise StepError(f"Two files are called {task.title}. Rename one of them.")
    return [*chosen.values(), *(task for task in tasks if isinstance(task, Task))]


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
    if not options.search:
        warn_of_no_effect(options, GridOptions(), ["trials"], "without --search")
    if not any(task.secret for task in tasks):
        warn_of_no_effect(options, GridOptions(), ["keep_slog_predictions"], "without slog")
    if not any(task.name.startswith("file-") or task.own for task in tasks):
        where = "without a file of your own"
        warn_of_no_effect(options, GridOptions(), ["metric"], where)
        warn_of_no_effect(pair_format, PairFormat(), PairFormat.__struct_fields__, where)


def _check_search(tasks: Sequence[Task], changes: ProtocolChanges) -> None:
    if all(task.name != "slog" for task in tasks):
        raise StepError("--search is for slog, which is not among the tasks.")
    for name in SEARCHED:
        if getattr(changes, name) is not None:
            raise StepError(f"--search chooses {flag_of(name)}. Leave out one of the two.")


def _for_size(task: Task, pairs: int, is_on_a_curve: bool) -> Task:
    task = with_epochs_for(task, pairs) if task.own else task
    if not is_on_a_curve:
        return task
    name, title = f"{task.name}-{pairs}-shots", f"{task.title}, {pairs:,} examples"
    return dataclasses.replace(task, name=name, title=title, curve=task.title)


def _check(task: Task, splits: Splits, changes: ProtocolChanges) -> None:
    require_enough(splits, validate(changes.applied_to(task.protocol)), task.title)
    for examples in (splits.test_pool, splits.dev):
        for number, example in enumerate(examples, start=1):
            if fault := gold_fault(task.metric, example.target):
                raise StepError(f"{task.title}, example {number}: {fault}.")
    # A metric that fails should do so before a folder is bound to it.
    golds = [example.target for example in splits.test_pool[:8]]
    score(task.metric, golds, golds)
