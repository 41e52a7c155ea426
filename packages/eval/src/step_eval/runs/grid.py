"""The grid of tasks, models and draws: which runs a command asks for."""

import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import msgspec

import step_trainer
from step_datagen import EncodedExample, PairFormat, StepError
from step_datagen.console import flag_of, validate, warn_of_no_effect
from step_datagen.storage import Paths, one_or_many
from step_eval.metrics import Scores, gold_fault, load_metric, score
from step_eval.runs.folders import claim_model_folder, earlier_recipe, model_folder
from step_eval.runs.model_identity import identify, label_models
from step_eval.runs.records import ModelIdentity, Record, read_record, runs_of_task
from step_eval.runs.rescoring import rescore_runs
from step_eval.runs.run import Run
from step_eval.runs.search import SEARCH, SEARCHED, trial_protocol, with_best_trial
from step_eval.runs.workers import finish_runs
from step_eval.tasks.catalog import Task, tasks_named
from step_eval.tasks.data_sets import DataFiles
from step_eval.tasks.protocol import MAX_DRAWS, GridOptions, Protocol, ProtocolChanges
from step_eval.tasks.recipes import with_recipe
from step_eval.tasks.splits import Splits, require_enough

Tasks = Paths | Task | Iterable[str | os.PathLike[str] | Task]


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
    changes, options = validate(changes), validate(options)
    if "://" in os.fspath(out):
        raise StepError(f"--out {out} must be a local folder, because runs are locked there.")
    named, sizes = _tasks_of(tasks, options, pair_format), sorted(set(shots)) or [changes.shots]
    if options.search:
        _check_search(named, changes, sizes)
    sources = label_models([os.fspath(model) for model in one_or_many(models)])
    files = DataFiles(options.data)
    loaded = [sized for task in named for sized in _load(task, files, changes, sizes)]
    plans = [_plan_model(*model, loaded, Path(out), options) for model in sources.items()]
    groups = [group for of_task in zip(*plans, strict=True) for group in of_task]
    _warn_of_unused(named, [g.model for g in groups[: len(plans)]], changes, options, pair_format)
    # Nothing is written until every model has passed its checks.
    _finish(groups, options)
    searched = [_with_best_trial(group, loaded) for group in groups if group.loaded.task is SEARCH]
    _finish(searched, options)
    return [(run.folder, read_record(run.folder)) for g in (*groups, *searched) for run in g.runs]


class _LoadedTask(NamedTuple):
    """A task with its examples, for one number of training examples."""

    task: Task
    splits: Splits
    changes: ProtocolChanges
    gold_scores: Scores
    """What the metric gives for a few gold answers, which tells its headline and direction."""


@dataclasses.dataclass(frozen=True)
class _ModelRuns:
    """One model's runs on one task."""

    loaded: _LoadedTask
    model: ModelIdentity
    protocol: Protocol
    out: Path
    options: GridOptions

    @property
    def folder(self) -> Path:
        return model_folder(self.out, self.loaded.task, self.model)

    @cached_property
    def runs(self) -> list[Run]:
        folds: Sequence[int | None] = range(self.protocol.folds or 0) or [None]
        return [self._run(draw, fold) for draw in range(self.protocol.draws) for fold in folds]

    def _run(self, draw: int, fold: int | None) -> Run:
        task, splits, _, gold_scores = self.loaded
        protocol, seed, name = self.protocol, self.protocol.seed_of(draw), f"draw-{draw:02}"
        if fold is not None:
            seed, name = protocol.seed_of_fold(draw, fold), f"{name}-fold-{fold:02}"
        if task is SEARCH:  # all trials share one seed, which no draw uses
            protocol, seed = trial_protocol(protocol, draw), protocol.seed_of(MAX_DRAWS)
            name = f"trial-{draw:02}"
        return Run(
            task=task,
            splits=splits,
            model=self.model,
            protocol=protocol,
            draw=draw,
            fold=fold,
            seed=seed,
            folder=self.folder / name,
            options=self.options,
            headline=gold_scores.headline,
            lower_is_better=gold_scores.lower_is_better,
        )


def _finish(groups: Sequence[_ModelRuns], options: GridOptions) -> None:
    """Claim the groups' folders, bring the earlier runs there up to date, and do the others."""
    for g in groups:
        task, splits, *_ = g.loaded
        claim_model_folder(g.folder, task, splits, g.model, g.protocol, options.precision)
    for group in {g.loaded.task.curve or g.loaded.task.name: g for g in groups}.values():
        task, splits, *_ = group.loaded
        rescore_runs(runs_of_task(group.folder.parent, task.curve), task.metric, splits)
    runs = [run for group in groups for run in group.runs]
    finish_runs(runs, options.device, options.runs_per_device)


def _with_best_trial(search: _ModelRuns, tasks: Sequence[_LoadedTask]) -> _ModelRuns:
    """The model's runs on SLOG, with the settings that its search has found."""
    slog = next(loaded for loaded in tasks if loaded.task.name == "slog")
    protocol = slog.changes.applied_to(slog.task.protocol_for(search.model.kind))
    found = with_best_trial(protocol, [read_record(trial.folder) for trial in search.runs])
    return dataclasses.replace(search, loaded=slog, protocol=found)


def _load(
    task: Task, files: DataFiles, changes: ProtocolChanges, sizes: Sequence[int | None]
) -> Iterator[_LoadedTask]:
    task, splits = dataclasses.replace(task, metric=load_metric(task.metric)), task.load(files)
    all_changes = [validate(msgspec.structs.replace(changes, shots=size)) for size in sizes]
    for sized in all_changes:
        require_enough(splits, validate(sized.applied_to(task.protocol)), task.title)
    for examples in (splits.test_pool, splits.dev):
        for number, example in enumerate(examples, start=1):
            if fault := gold_fault(task.metric, example.target):
                raise StepError(f"{example.place or f'{task.title}, example {number}'}: {fault}.")
    # A metric that fails should do so before a folder is bound to it.
    golds = [example.target for example in splits.test_pool[:8]]
    gold_scores = score(task.metric, golds, golds)
    for sized in all_changes:
        own = _on_curve(task, sized.shots or 0) if len(sizes) > 1 else task
        yield _LoadedTask(own, splits, sized, gold_scores)


def _plan_model(
    label: str, source: str, tasks: Sequence[_LoadedTask], out: Path, options: GridOptions
) -> list[_ModelRuns]:
    """A model's runs on each task, whose texts it must be able to take."""
    model = step_trainer.load(source, device="cpu")
    identity, groups = identify(label, source, model), []
    for loaded in tasks:
        task, splits, changes, _ = loaded
        if options.search and task.name == "slog":
            changes = msgspec.structs.replace(changes, draws=options.trials, scored_epochs=None)
            task = SEARCH
        earlier = earlier_recipe(model_folder(out, task, identity))
        task, protocol = with_recipe(task, model.card, changes, splits.train, earlier)
        groups.append(_ModelRuns(loaded._replace(task=task), identity, protocol, out, options))
    _require_texts_fit(model, (run for group in groups for run in group.runs))
    return groups


def _require_texts_fit(model: step_trainer.Model, runs: Iterable[Run]) -> None:
    """Refuse, with its file and line, an example of these runs that is too long for the model."""
    backbone, seen = model.backbone(), set()
    for run in runs:
        prefix = model.prefix_length or run.prefix_length
        splits = zip(("training", "test", "dev"), run.splits.examples(run.positions), strict=True)
        for split, examples in splits:
            for number, example in enumerate(examples, 1):
                target = example.target if split == "training" else ""
                if (key := (example.source, target, prefix)) in seen:
                    continue
                seen.add(key)
                place = example.place or f"{run.task.title}, {split} example {number}"
                source_ids = model.encode(example.source, f"{place}: the source")
                target_ids = model.encode(target, f"{place}: the target")
                positions = EncodedExample((), source_ids).lengths(prefix)[0]
                if backbone.longest_target(positions) < max(1, len(target_ids) * bool(target)):
                    raise StepError(
                        f"{place}: {run.model.name} has too few positions for this source of "
                        f"{len(source_ids):,} tokens and its output. Split it up, or leave it out."
                    )


def _tasks_of(asked: Tasks, options: GridOptions, pair_format: PairFormat) -> list[Task]:
    tasks = [asked] if isinstance(asked, Task) else one_or_many(asked)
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
    if models and all(model.kind == "plain" for model in models):
        warn_of_no_effect(changes, ProtocolChanges(), ["blend"], "without a pre-trained model")
    if not options.search:
        warn_of_no_effect(options, GridOptions(), ["trials"], "without --search")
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


def _on_curve(task: Task, pairs: int) -> Task:
    name, title = f"{task.name}-{pairs}-shots", f"{task.title}, {pairs:,} examples"
    return dataclasses.replace(task, name=name, title=title, curve=task.title)
