"""What a run leaves behind. Reports are made from these records alone."""

import os
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

import msgspec

from step_datagen import StepError
from step_datagen.storage.stored_json import read_versioned
from step_eval.tasks.protocol import Protocol
from step_eval.tasks.splits import Draw, Duplicates

VERSION = 1
RECORD_FILE = "record.json"
MODEL_FOLDER = "model"


class ModelIdentity(msgspec.Struct, frozen=True):
    name: str
    source: str
    """The name or path that it was loaded from."""
    kind: str
    """Its pre-training: plain, step, simple-step or dep-parse."""
    fingerprint: str
    parameters: int
    pretraining: tuple[int, float] | None = None
    """The instances and seconds that it took, if the model is a training folder."""


class Epoch(msgspec.Struct, frozen=True):
    """The test results of one epoch that counts."""

    number: int
    scores: dict[str, float]
    """In percent. SLOG's cases and groups are `accuracy/NAME` and `lenient_accuracy/NAME`."""
    correct: str
    """`1` or `0` for each test example."""
    predictions: list[str] | None


class Record(msgspec.Struct, frozen=True, kw_only=True):
    version: int = VERSION
    task: str
    title: str
    metric: str
    """One of ours, or `MODULE:FUNCTION`, which nothing that reads a record may import."""
    model: ModelIdentity
    draw: int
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
    lengths: list[int]
    """Words in the source."""
    dev_accuracies: list[float]
    """The headline score of each epoch."""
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

    def score(self, name: str) -> float:
        """The run's score: the mean over the epochs that count."""
        return fmean(epoch.scores[name] for epoch in self.epochs)


def read_record(folder: str | os.PathLike[str]) -> Record:
    return read_versioned(Path(folder, RECORD_FILE), Record, VERSION)


def find_runs(folder: str | os.PathLike[str]) -> Iterator[tuple[Path, Record]]:
    """Each finished run at any depth under `folder`, with the folder that holds its record."""
    if not Path(folder).is_dir():
        raise StepError(f"{folder} is not a folder. Name one that step-eval wrote.")
    for path in sorted(Path(folder).rglob(RECORD_FILE)):
        yield path.parent, read_record(path.parent)
