"""Each step's loss and cost, read from the device without making it wait. `RunLog` stores them."""

import math
import time
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from step_datagen import StepError
from step_trainer.accumulation import PreparedBatch
from step_trainer.hardware import Processes
from step_trainer.run_log import STEPS_FILE, Row, RunLog, StepProgress, Track


class Diverged(Exception):
    """A loss or a weight is not finite."""


class TrainingLog(RunLog):
    def __init__(self, steps: int, processes: Processes, track: Track | None) -> None:
        super().__init__(track)
        self._processes = processes
        self._unwritten: list[tuple[int, str, Tensor, Row, bool]] = []
        self._progress = StepProgress(steps)

    def add(self, step: int, objective: str, batch: PreparedBatch, loss: Tensor) -> None:
        """Note an optimizer step, whose `loss` stays on the device until `flush`."""
        shapes = [plan.shape for plan, _ in batch.parts]
        row = self.cost_of_step(batch.examples, shapes, batch.budget.tuned_prefix)
        self._unwritten.append((step, objective, loss, row, bool(batch.examples[0].target_ids)))

    def flush(self, last_step: int) -> None:
        """Wait for the device, and write the steps that were added."""
        added, self._unwritten, start = self._unwritten, [], time.perf_counter()
        losses = self._processes.sum(torch.stack([loss for _, _, loss, *_ in added])).tolist()
        lag = (time.perf_counter() - start) / len(added)
        for (step, objective, _, row, has_targets), loss in zip(added, losses, strict=True):
            if not math.isfinite(loss):
                raise Diverged(f"the {objective} loss is {loss} at step {step}")
            row = {"loss": loss} | row | {"seconds": round(row["seconds"] + lag, 6)}
            self.write(STEPS_FILE, step, objective, row)
            self._progress.add(step, objective if has_targets else "encoder only", row)
        self._progress.show_if_due(last_step)


def open_tensorboard(folder: Path, done: int) -> Any:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError:
        raise StepError("--tensorboard needs TensorBoard: pip install tensorboard") from None
    writer: Any = SummaryWriter
    return writer(str(folder / "tensorboard"), purge_step=done + 1 if done else 0)
