"""Each step's loss and cost, read from the device without making it wait. `RunLog` stores them."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from step_datagen import StepError
from step_trainer.accumulation import PreparedBatch
from step_trainer.hardware import Processes
from step_trainer.loss_scale import Diverged
from step_trainer.run_log import STEPS_FILE, Row, RunLog, StepProgress, Track


class _Unwritten(NamedTuple):
    step: int
    objective: str
    loss: Tensor
    cost: Row
    has_targets: bool


class TrainingLog(RunLog):
    """A `RunLog` that holds the steps' losses back until the loop waits for the device anyway."""

    def __init__(
        self, steps: int, prefix_length: int, processes: Processes, track: Track | None
    ) -> None:
        super().__init__(track if processes.rank == 0 else None)
        self._prefix_length = prefix_length
        self._processes = processes
        self._unwritten: list[_Unwritten] = []
        self._progress = StepProgress(steps)
        self._step_began = 0.0
        self._data_wait = 0.0

    @contextmanager
    def waiting_for_data(self) -> Iterator[None]:
        """A step's time starts with this."""
        self._step_began = time.perf_counter()
        yield
        self._data_wait = time.perf_counter() - self._step_began

    def add(self, step: int, objective: str, batch: PreparedBatch, loss: Tensor) -> None:
        """Note the update that has just ended. Its `loss` stays on the device until `flush`."""
        now = time.perf_counter()
        plans = [plan for plan, _ in batch.parts]
        shapes = [plan.shape for plan in plans]
        slots = sum(s.examples * (s.longest_source + s.longest_target) for s in shapes)
        filled = sum(shape.source_tokens + shape.target_tokens for shape in shapes)
        cost = {
            "instances": len(batch.examples),
            "seconds": now - self._step_began,
            "tokens": sum(sum(example.lengths(self._prefix_length)) for example in batch.examples),
            "micro_batches": len(plans),
            "padding": round(1 - filled / slots, 4) if slots else 0.0,
            "data_wait": round(self._data_wait, 6),
        }
        has_targets = len(batch.examples[0].target_ids) > 0
        self._unwritten.append(_Unwritten(step, objective, loss, cost, has_targets))
        self._step_began = now
        self._data_wait = 0.0

    def flush(self, last_step: int) -> None:
        """Wait for the device, and write the updates that were added. They share that wait."""
        updates = self._unwritten
        self._unwritten = []
        start = time.perf_counter()
        losses = self._processes.sum(torch.stack([update.loss for update in updates])).tolist()
        wait = (time.perf_counter() - start) / len(updates)
        for update, loss in zip(updates, losses, strict=True):
            if not math.isfinite(loss):
                raise Diverged(f"the {update.objective} loss is {loss} at step {update.step}")
            seconds = round(update.cost["seconds"] + wait, 6)
            row = {"loss": loss, **update.cost, "seconds": seconds}
            self.write(STEPS_FILE, update.step, update.objective, row)
            loss_name = update.objective if update.has_targets else "encoder only"
            self._progress.add(update.step, loss_name, row)
        self._progress.show_if_due(last_step)


def open_tensorboard(folder: Path, done: int) -> Any:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError:
        raise StepError("--tensorboard needs TensorBoard: pip install tensorboard") from None
    writer: Any = SummaryWriter
    return writer(str(folder / "tensorboard"), purge_step=done + 1 if done else 0)
