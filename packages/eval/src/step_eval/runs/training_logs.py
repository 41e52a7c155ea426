"""What a training folder's logs say about its progress and its cost."""

import math
import os
from pathlib import Path
from typing import Any

from step_datagen.batches.run_log import HELD_OUT_FILE, STEPS_FILE, read_rows
from step_datagen.storage.checkpoint_folder import CARD_FILE
from step_trainer.checkpoints import TrainingFolder


def read_training_record(
    model: str | os.PathLike[str], objective: str
) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """The dev scores and the settings of a finished training folder; empty for any other model."""
    history = _read_history(Path(model), objective) if Path(model, CARD_FILE).is_file() else []
    return history, dict(TrainingFolder(model).read_settings()) if history else {}


def _read_history(folder: Path, objective: str) -> list[dict[str, Any]]:
    """Each held-out measurement, with the instances and the seconds of training up to its step."""
    if not all((folder / name).is_file() for name in (STEPS_FILE, HELD_OUT_FILE)):
        return []
    measured = {
        r["step"]: r for r in read_rows(folder / HELD_OUT_FILE) if r["objective"] == objective
    }
    totals = {"trained_instances": 0, "seconds": 0.0}
    history = {0: measured[0] | totals} if 0 in measured else {}
    for row in read_rows(folder / STEPS_FILE):
        totals["seconds"] += row["seconds"]
        totals["trained_instances"] += row["instances"] * (row["objective"] == objective)
        if row["step"] in measured:
            history[row["step"]] = measured[row["step"]] | totals
    return list(history.values())


def read_training_cost(
    folder: Path, objective: str | None = None, last_step: float = math.inf
) -> tuple[int, float] | None:
    """The instances, of one objective or all, and the seconds of a training folder's steps."""
    if not (folder / STEPS_FILE).is_file():
        return None
    instances, seconds = 0, 0.0
    for row in read_rows(folder / STEPS_FILE):
        if row["step"] <= last_step:
            instances += row["instances"] * (objective in (None, row["objective"]))
            seconds += row["seconds"]
    return instances, seconds
