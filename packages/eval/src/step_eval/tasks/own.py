"""A user's own task, from files or tables."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import msgspec

from step_datagen import StepError
from step_eval.metrics import OwnMetric
from step_eval.tasks.catalog import TASKS, Task
from step_eval.tasks.protocol import Protocol
from step_eval.tasks.splits import Example, Splits
from step_trainer import PairFormat, read_pairs

Pairs = str | os.PathLike[str] | Iterable[Any]

DEFAULT_NAME = "task"
_PROTOCOL = Protocol(draws=3)
# The paper's 80 epochs are for 100 pairs. More pairs get as many steps, down to this many epochs.
_PAIRS_IN_ALL, _FEWEST_EPOCHS = 8000, 10


def own_task(
    train: Pairs,
    test: Pairs,
    dev: Pairs | None = None,
    *,
    name: str = DEFAULT_NAME,
    metric: str | OwnMetric = "text",
    pair_format: PairFormat = PairFormat(),
) -> Task:
    """A task for `run_grid`. Each split is a file, a list of pairs or dicts, or a `datasets` table.

    `metric` is the name of one of ours, a function of golds and predictions, or `MODULE:FUNCTION`.
    """
    if name in (*TASKS, "slog-search") or not name.strip(". "):
        raise StepError(f"--name {name} is a benchmark's, or no name. Choose another.")
    splits = Splits(
        *(
            [] if split is None else [Example(*pair) for pair in read_pairs(split, pair_format)]
            for split in (train, test, dev)
        )
    )
    return Task(name, name, lambda files: splits, metric, _PROTOCOL, own=True)


def with_epochs_for(task: Task, pairs: int) -> Task:
    epochs = max(_FEWEST_EPOCHS, min(task.protocol.epochs, _PAIRS_IN_ALL // pairs))
    return replace(task, protocol=msgspec.structs.replace(task.protocol, epochs=epochs))
