"""The benchmarks, and users' own tasks. Each is data: a loader, a metric and a protocol."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from step_datagen import Pair, PairFormat, StepError, read_pair_records
from step_eval.metrics import AnyMetric, OwnMetric
from step_eval.tasks.data_sets import DataFiles
from step_eval.tasks.loaders import load_atis, load_chunking, load_slog, load_styleptb
from step_eval.tasks.protocol import Protocol
from step_eval.tasks.splits import Splits, examples_of
from step_trainer import with_corrections

Pairs = str | os.PathLike[str] | Iterable[Any]

FILE_PREFIX = "file-"
DEFAULT_NAME = "task"
FEW_SHOT = Protocol(draws=10, shots=100, epochs=80, scored_epochs=10)


@dataclass(frozen=True)
class Task:
    """A benchmark: its data, its metric and its protocol."""

    name: str
    title: str
    load: Callable[[DataFiles], Splits]
    metric: AnyMetric = "text"
    protocol: Protocol = FEW_SHOT
    _: KW_ONLY
    protocol_by_kind: Mapping[str, Protocol] = field(default_factory=dict)
    """Replaces `protocol` for a model of this kind of pre-training."""
    fingerprint: str | None = None
    """That of the published examples. Results on other examples say so."""
    secret: bool = False
    """Whether the test examples must stay out of records and reports."""
    own: bool = False
    """Whether it is a user's, whose protocol is only a default and follows the number of pairs."""
    curve: str | None = None
    """The title of the task on whose learning curve this is one point."""
    trains: bool = True
    """False if it has only test examples, on which saved models are tested as they are."""

    @property
    def is_users(self) -> bool:
        return self.own or self.name.startswith(FILE_PREFIX)

    def protocol_for(self, kind: str) -> Protocol:
        return self.protocol_by_kind.get(kind, self.protocol)


# Each length limit is a constant, with room above the data set's longest answer.
_STYLEPTB = replace(FEW_SHOT, max_tokens=128)
_ATIS = Protocol(draws=5, epochs=30, max_tokens=320)
_SLOG = Protocol(draws=10, epochs=50, batch_size=96, learning_rate=1.62e-5, max_tokens=384)
_SLOG_BY_KIND = {
    "dep-parse": replace(_SLOG, batch_size=24, learning_rate=9.51e-5),
    "simple-step": replace(_SLOG, epochs=22, batch_size=72, learning_rate=6.75e-5),
    "step": replace(
        _SLOG, epochs=15, batch_size=48, learning_rate=1.3e-5, prefix_learning_rate=2.52
    ),
}


def _styleptb(name: str, title: str, folder: str, fingerprint: str) -> Task:
    load = partial(load_styleptb, folder)
    return Task(name, title, load, "text", _STYLEPTB, fingerprint=fingerprint)


def _atis(name: str, title: str, stem: str, fingerprint: str) -> Task:
    return Task(name, title, partial(load_atis, stem), "atis", _ATIS, fingerprint=fingerprint)


_TASKS = [
    _styleptb("passivization", "Passivization", "ATP", "d00affbffe5229bd"),
    _styleptb("adjective-emphasis", "Adjective emphasis", "AEM", "78146b7c7c5cbd52"),
    _styleptb("verb-emphasis", "Verb emphasis", "VEM", "19a0e68f7abc0c96"),
    Task(
        "chunking",
        "Chunking",
        load_chunking,
        "chunking",
        replace(FEW_SHOT, draws=5, max_tokens=512),
        fingerprint="8e3f0e959734404e",
    ),
    Task(
        "slog",
        "SLOG",
        load_slog,
        "slog",
        _SLOG,
        protocol_by_kind=_SLOG_BY_KIND,
        fingerprint="906f8c3d9bde46e2",
        secret=True,
    ),
    _atis("atis-iid", "ATIS iid", "atis_funql", "bc82ac16896c5dfa"),
    _atis("atis-length", "ATIS length", "atis_funql_length4", "011ae22a970d92c7"),
]
TASKS = {task.name: task for task in _TASKS}


def tasks_named(name: str, metric: str, pair_format: PairFormat) -> list[Task]:
    """The benchmark of this name, `all` seven, or a file of pairs under the few-shot protocol."""
    if name == "all":
        return list(TASKS.values())
    if name in TASKS:
        return [TASKS[name]]
    path = Path(name)
    if not path.is_file():
        raise StepError(f"{name} is neither a file nor a task. The tasks: {', '.join(TASKS)}, all.")
    # The prefix keeps the task's folder apart from a benchmark's, and from the file itself.
    title = os.fsencode(path.name).decode(errors="replace")
    return [Task(FILE_PREFIX + title, title, partial(_load_pairs, path, pair_format), metric)]


def _load_pairs(path: Path, pair_format: PairFormat, files: DataFiles) -> Splits:
    return Splits(examples_of(read_pair_records(path, pair_format)))


def own_task(
    train: Pairs | None = None,
    test: Pairs | None = None,
    dev: Pairs | None = None,
    *,
    name: str = DEFAULT_NAME,
    metric: str | OwnMetric = "text",
    pair_format: PairFormat = PairFormat(),
) -> Task:
    """A task for `run_grid`. Each split is a file, a list of pairs or dicts, or a `datasets` table.

    `train` may also be a list of files, of which a later one corrects the earlier ones.
    `metric` is the name of one of ours, a function of golds and predictions, or `MODULE:FUNCTION`.
    Without `test`, it needs `ProtocolChanges(folds=K)`. Without `train`, the models are tested as
    they are.
    """
    if name in (*TASKS, "slog-search") or not name.strip(". "):
        raise StepError(f"--name {name} is a benchmark's, or no name. Choose another.")
    if train is None and (test is None or dev is not None):
        raise StepError("Without --train, give --test and no --dev: models are tested as they are.")

    def read(split: Pairs | None) -> list[Pair]:
        return [] if split is None else read_pair_records(split, pair_format)

    training = examples_of(with_corrections(map(read, _files_of(train))))
    splits = Splits(training, examples_of(read(test)), examples_of(read(dev)))
    trains = train is not None
    protocol = Protocol(draws=3 if trains else 1)
    return Task(name, name, lambda files: splits, metric, protocol, own=True, trains=trains)


def _files_of(train: Pairs | None) -> list[Pairs | None]:
    if isinstance(train, list) and all(isinstance(item, str | os.PathLike) for item in train):
        return train or [train]
    return [train]
