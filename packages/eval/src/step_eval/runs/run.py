"""One run of a grid: a model, a draw of a task's examples, and the folder for its record."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from step_eval.runs.records import MODEL_FOLDER, RECORD_FILE, ModelIdentity, read_record
from step_eval.tasks.catalog import Task
from step_eval.tasks.protocol import GridOptions, Protocol
from step_eval.tasks.splits import Draw, Splits, draw_fold, draw_from

UNFINISHED_FOLDER = "unfinished"
"""Holds the trainer's checkpoints and the finished epochs, so that a stop loses neither."""


@dataclass(frozen=True)
class Run:
    task: Task
    splits: Splits
    model: ModelIdentity
    protocol: Protocol
    draw: int
    fold: int | None
    seed: int
    folder: Path
    options: GridOptions
    headline: str
    lower_is_better: bool

    @cached_property
    def positions(self) -> Draw:
        if self.fold is not None:
            return draw_fold(self.splits, self.protocol, self.draw, self.fold)
        return draw_from(self.splits, self.protocol, self.seed)

    @property
    def prefix_length(self) -> int:
        """As in the paper, only STEP models get a prefix."""
        return self.protocol.prefix_length if self.model.kind == "step" else 0

    @property
    def unfinished(self) -> Path:
        return self.folder / UNFINISHED_FOLDER

    @property
    def keeps_predictions(self) -> bool:
        return self.options.keep_slog_predictions or not self.task.secret

    def __str__(self) -> str:
        return f"{self.task.name}, {self.model.name}, {self.folder.name}"

    def is_finished(self) -> bool:
        """Whether the folder holds all that the options ask to keep."""
        if not (self.folder / RECORD_FILE).exists():
            return False
        if self.options.keep_models and not (self.folder / MODEL_FOLDER).exists():
            return False
        if self.task.secret and self.keeps_predictions:
            return all(epoch.predictions is not None for epoch in read_record(self.folder).epochs)
        return True
