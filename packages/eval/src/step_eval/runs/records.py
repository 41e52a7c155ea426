"""What a run leaves behind. Reports are made from these records alone."""

import glob
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from pathlib import Path
from statistics import fmean

import msgspec

from step_datagen import StepError
from step_datagen.storage import read_versioned
from step_eval.tasks.catalog import FILE_PREFIX
from step_eval.tasks.protocol import Protocol
from step_eval.tasks.splits import Draw, Duplicates

VERSION = 1
RECORD_FILE = "record.json"
MODEL_FOLDER = "model"


class StageCost(msgspec.Struct, frozen=True):
    """One run of training that a model has been through."""

    name: str | None
    """That of the model which it ended in."""
    command: str
    instances: int | None
    seconds: float | None


class ModelIdentity(msgspec.Struct, frozen=True):
    name: str
    source: str
    """The name or path that it was loaded from."""
    kind: str
    """Its pre-training: plain, step, simple-step or dep-parse."""
    fingerprint: str
    parameters: int
    pretraining: tuple[int, float] | None = None
    """The instances and seconds of all its stages of pre-training, if each one's are known."""
    stages: tuple[StageCost, ...] = ()
    """The oldest is first."""


class StoredMark(msgspec.Struct, frozen=True):
    """An output does something to its source that no training target did."""

    kind: str
    reason: str | None = None
    """It quotes the text, so a record without predictions has none."""


class Epoch(msgspec.Struct, frozen=True):
    """The test results of one epoch that counts."""

    number: int
    scores: dict[str, float]
    """In percent. SLOG's cases and groups are `accuracy/NAME` and `lenient_accuracy/NAME`."""
    correct: str
    """`1` or `0` for each test example."""
    predictions: list[str] | None
    by_example: dict[str, list[float]] | None = None
    """For other scores than `accuracy`, a value for each test example, whose mean is the score."""
    probabilities: list[float] | None = None
    """Of each prediction, to six digits."""
    cut: list[int] = []
    """The rows whose output was cut at the length limit. Their probability is 0."""
    too_long: list[int] = []
    """The rows whose source, or a piece of it, is far longer than any training source."""
    marks: dict[int, list[StoredMark]] = {}
    """By the rows that have any."""

    def without_text(self) -> "Epoch":
        kinds = {row: [StoredMark(mark.kind) for mark in own] for row, own in self.marks.items()}
        return msgspec.structs.replace(self, predictions=None, marks=kinds)


class Record(msgspec.Struct, frozen=True, kw_only=True):
    version: int = VERSION
    task: str
    title: str
    metric: str
    """One of ours, or `MODULE:FUNCTION`, which nothing that reads a record may import."""
    model: ModelIdentity
    draw: int
    fold: int | None = None
    seed: int
    protocol: Protocol
    full_protocol: Protocol
    """The task's own protocol for this kind of model, before any flag."""
    data_fingerprint: str
    data_altered: bool
    """Whether the examples differ from the published ones."""
    positions: Draw
    duplicates: Duplicates
    sources: list[str] | None
    """Of the test examples, as are `golds` and `lengths`. None if it is secret, or exported."""
    golds: list[str] | None
    other_golds: list[list[str]] | None = None
    """Each example's further references, if any has some."""
    lengths: list[int]
    """Words in the source."""
    cases: list[str] | None = None
    """SLOG's generalization cases."""
    dev_accuracies: list[float]
    """The headline score of each epoch that was scored on dev."""
    dev_epochs: list[int] = []
    """The numbers of those epochs. Early records lack them."""
    epochs: list[Epoch]
    signatures: dict[str, str]
    environment: dict[str, str]
    headline: str = "accuracy"
    lower_is_better: bool = False
    own: bool = False
    curve: str | None = None
    """As for `Task`, like `own`."""
    seconds: float | None = None
    """Of the steps of fine-tuning."""
    trained: bool = True
    """False for a saved model that was tested as it is. The settings of training are void then."""
    sources_trained_on: int | None = None
    """The test sources that a saved model was fine-tuned on, near-copies included, if known."""
    place: int = 0
    """A saved model's place among those of its task. The one in place 1 is their baseline."""

    @property
    def is_users(self) -> bool:
        return self.own or self.task.startswith(FILE_PREFIX)

    def score(self, name: str) -> float:
        """The run's score: the mean over the epochs that count."""
        return fmean(epoch.scores[name] for epoch in self.epochs)

    def references(self) -> list[list[str]]:
        others: Iterable[list[str]] = self.other_golds or repeat([])
        return [[gold, *more] for gold, more in zip(self.golds or (), others, strict=False)]


def describe_overlap(records: Sequence[Record]) -> str:
    """Like `3 of 50 test sources were trained on`, for an average run. Empty without overlap."""
    if seen := records[0].sources_trained_on:  # A saved model has one run.
        tested = len(records[0].positions.test)
        return f"{seen:,} of {tested:,} test sources, or near-copies of them, were trained on"
    test = fmean(len(record.positions.test) for record in records)
    dev = fmean(len(record.positions.dev) for record in records)
    kinds = {
        "sources": (test, "test sources were trained on"),
        "test_in_dev": (test, "test sources are in the dev set, which chose the epoch"),
        "dev_in_train": (dev, "dev sources were trained on"),
    }
    return "; ".join(
        f"{round(count, 1) or count:,.6g} of {size:,.0f} {text}"
        for name, (size, text) in kinds.items()
        if (count := fmean(getattr(record.duplicates, name) for record in records))
    )


def read_record(folder: str | os.PathLike[str]) -> Record:
    return read_versioned(Path(folder, RECORD_FILE), Record, VERSION)


def find_runs(folder: str | os.PathLike[str]) -> Iterator[tuple[Path, Record]]:
    """Each finished run at any depth under `folder`, with the folder that holds its record."""
    if not Path(folder).is_dir():
        raise StepError(f"{folder} is not a folder. Name one that step-eval wrote.")
    for path in sorted(Path(folder).rglob(RECORD_FILE)):
        yield path.parent, read_record(path.parent)


def runs_of_task(folder: Path, curve: str | None) -> Iterator[tuple[Path, Record]]:
    """The runs of all models in a task's folder, and at the other points of its `curve`."""
    folders = [folder]
    if curve:
        folders = sorted(
            folder.parent.glob(glob.escape(folder.name.rsplit("-", 2)[0]) + "-*-shots")
        )
    yield from (run for own in folders for run in find_runs(own) if run[1].curve == curve)
