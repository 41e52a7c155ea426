"""The tasks that a command names, with their examples. All is checked that needs no model."""

import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import asdict, replace

from step_datagen import PairFormat, StepError
from step_datagen.console import flag_of, validate
from step_datagen.storage import Paths, one_or_many
from step_eval.metrics import Scores, gold_fault, load_metric, score
from step_eval.tasks.catalog import Task, tasks_named
from step_eval.tasks.data_sets import DataFiles
from step_eval.tasks.protocol import GridOptions, ProtocolChanges
from step_eval.tasks.splits import Splits, require_enough

Tasks = Paths | Task | Iterable[str | os.PathLike[str] | Task]

_SETTINGS_OF_TESTING = ("test_size", "max_tokens", "seed")


class LoadedTask(NamedTuple):
    """A task with its examples, for one number of training examples."""

    task: Task
    splits: Splits
    changes: ProtocolChanges
    gold_scores: Scores
    """What the metric gives for a few gold answers, which tells its headline and direction."""


def tasks_of(asked: Tasks, metric: str, pair_format: PairFormat) -> list[Task]:
    given = [asked] if isinstance(asked, Task) else one_or_many(asked)
    named: dict[str, Task] = {}
    for name in dict.fromkeys(item for item in given if not isinstance(item, Task)):
        for task in tasks_named(os.fspath(name), metric, pair_format):
            if named.setdefault(task.name, task) is not task:
                raise StepError(f"Two files are called {task.title}. Rename one of them.")
    return [*named.values(), *(item for item in given if isinstance(item, Task))]


def load_task(
    task: Task, options: GridOptions, changes: ProtocolChanges, sizes: Sequence[int | None]
) -> Iterator[LoadedTask]:
    """The task once for each of the `sizes` of its training set."""
    task = dataclasses.replace(task, metric=load_metric(task.metric))
    splits = task.load(DataFiles(options.data))
    changes_by_size = [validate(replace(changes, shots=size)) for size in sizes]
    for sized in changes_by_size:
        if task.trains:
            require_enough(splits, validate(sized.applied_to(task.protocol)), task.title)
        else:
            _refuse_settings_of_training(sized, options)
    _require_sound_golds(task, splits)
    # A metric that fails should do so before a folder is bound to it.
    golds = [example.target for example in splits.test_pool[:8]]
    gold_scores = score(task.metric, golds, golds)
    for sized in changes_by_size:
        point = _on_curve(task, sized.shots or 0) if len(sizes) > 1 else task
        yield LoadedTask(point, splits, sized, gold_scores)


def _refuse_settings_of_training(changes: ProtocolChanges, options: GridOptions) -> None:
    given = [name for name, value in asdict(changes).items() if value is not None]
    if options.keep_models:
        given.append("keep_models")
    for name in given:
        if name not in _SETTINGS_OF_TESTING:
            raise StepError(
                f"{flag_of(name)} needs --train. Without it, the models are tested as they are."
            )


def _require_sound_golds(task: Task, splits: Splits) -> None:
    for examples in (splits.test_pool, splits.dev):
        for number, example in enumerate(examples, start=1):
            if fault := gold_fault(task.metric, example.target):
                place = example.place or f"{task.title}, example {number}"
                raise StepError(f"{place}: {fault}.")


def _on_curve(task: Task, pairs: int) -> Task:
    return dataclasses.replace(
        task,
        name=f"{task.name}-{pairs}-shots",
        title=f"{task.title}, {pairs:,} examples",
        curve=task.title,
    )
