"""A user's own task, from files or tables."""

import os
from collections.abc import Iterable
from typing import Any

from step_datagen import PairFormat, StepError, read_pair_records
from step_eval.metrics import OwnMetric
from step_eval.tasks.catalog import TASKS, Task
from step_eval.tasks.protocol import Protocol
from step_eval.tasks.splits import Splits, examples_of

Pairs = str | os.PathLike[str] | Iterable[Any]

DEFAULT_NAME = "task"
_PROTOCOL = Protocol(draws=3)


def own_task(
    train: Pairs,
    test: Pairs | None = None,
    dev: Pairs | None = None,
    *,
    name: str = DEFAULT_NAME,
    metric: str | OwnMetric = "text",
    pair_format: PairFormat = PairFormat(),
) -> Task:
    """A task for `run_grid`. Each split is a file, a list of pairs or dicts, or a `datasets` table.

    `metric` is the name of one of ours, a function of golds and predictions, or `MODULE:FUNCTION`.
    Without `test`, it needs `ProtocolChanges(folds=K)`.
    """
    if name in (*TASKS, "slog-search") or not name.strip(". "):
        raise StepError(f"--name {name} is a benchmark's, or no name. Choose another.")
    splits = Splits(
        *(
            [] if split is None else examples_of(read_pair_records(split, pair_format))
            for split in (train, test, dev)
        )
    )
    return Task(name, name, lambda files: splits, metric, _PROTOCOL, own=True)
