"""What a run reports: metrics.jsonl, held_out.jsonl, the log and TensorBoard."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from step_datagen import StepError
from step_datagen.console.step_progress import StepProgress
from step_datagen.storage.json_lines import Row, append_row, keep_rows_while
from step_trainer.accumulation import PreparedBatch
from step_trainer.checkpoints import ResumeState
from step_trainer.hardware import Processes

STEPS_FILE, HELD_OUT_FILE = "metrics.jsonl", "held_out.jsonl"
_SCORES = {"loss", "exact_match"}

Track = Callable[[dict[str, float], int], object]
"""Gets figures by their names, and their step. `wandb.log` and `mlflow.log_metrics` are such."""

log = logging.getLogger(__name__)


class Diverged(Exception):
    """A loss or a weight is not finite."""


class TrainingLog:
    def __init__(self, steps: int, processes: Processes, track: Track | None) -> None:
        self._processes, self._track = processes, track
        self.scores: dict[str, float] = {}
        """The newest held-out scores."""
        self._folder: Path | None = None
        self._board: Any = None
        self._clock = self._waited = 0.0
        self._unwritten: list[tuple[int, str, Tensor, Row, bool]] = []
        self._progress = StepProgress(steps)

    def open_files(self, folder: Path, state: ResumeState, tensorboard: bool) -> None:
        """Write to `folder` too, and forget what a killed run wrote there after its checkpoint."""
        self._folder, done = folder, state.step
        evaluated = done - state.unevaluated if done else -1
        keep_rows_while(folder / STEPS_FILE, lambda row: row["step"] <= done)
        keep_rows_while(folder / HELD_OUT_FILE, lambda row: row["step"] <= evaluated)
        self._board = _tensorboard(folder, done) if tensorboard else None

    @contextmanager
    def waiting_for_data(self) -> Iterator[None]:
        """A step's time starts with this."""
        self._clock = time.perf_counter()
        yield
        self._waited = time.perf_counter() - self._clock

    def add(self, step: int, objective: str, batch: PreparedBatch, loss: Tensor) -> None:
        """Note an optimizer step, whose `loss` stays on the device until `flush`."""
        shapes, now = [plan.shape for plan, _ in batch.parts], time.perf_counter()
        slots = sum(s.examples * (s.longest_source + s.longest_target) for s in shapes)
        filled = sum(s.source_tokens + s.target_tokens for s in shapes)
        row = {
            "instances": len(batch.examples),
            "seconds": now - self._clock,
            "tokens": sum(sum(e.lengths(batch.budget.tuned_prefix)) for e in batch.examples),
            "micro_batches": len(shapes),
            "padding": round(1 - filled / slots, 4) if slots else 0.0,
            "data_wait": round(self._waited, 6),
        }
        self._unwritten.append((step, objective, loss, row, bool(batch.examples[0].target_ids)))
        self._clock, self._waited = now, 0.0

    def flush(self, last_step: int) -> None:
        """Wait for the device, and write the steps that were added."""
        added, self._unwritten, start = self._unwritten, [], time.perf_counter()
        losses = self._processes.sum(torch.stack([loss for _, _, loss, *_ in added])).tolist()
        lag = (time.perf_counter() - start) / len(added)
        for (step, objective, _, row, has_targets), loss in zip(added, losses, strict=True):
            if not math.isfinite(loss):
                raise Diverged(f"the {objective} loss is {loss} at step {step}")
            row = {"loss": loss} | row | {"seconds": round(row["seconds"] + lag, 6)}
            self._write(STEPS_FILE, step, objective, row)
            self._progress.add(step, objective if has_targets else "encoder only", row)
        self._progress.show_if_due(last_step)

    def held_out(self, step: int, objective: str, scores: Mapping[str, float]) -> None:
        self._write(HELD_OUT_FILE, step, objective, scores)
        self.scores |= {f"dev {n} ({objective})": scores[n] for n in _SCORES & scores.keys()}
        shown = ", ".join(f"{name.replace('_', ' ')} {value:.4g}" for name, value in scores.items())
        log.info(f"step {step} | held-out {objective}: {shown}")

    def close(self) -> None:
        if self._board:
            self._board.close()

    def _write(self, name: str, step: int, objective: str, row: Mapping[str, float]) -> None:
        if self._folder:
            append_row(self._folder / name, {"step": step, "objective": objective, **row})
        if self._track:
            group = objective if name == STEPS_FILE else f"held_out/{objective}"
            self._track({f"{group}/{key}": value for key, value in row.items()}, step)
        if self._board:
            for key, value in row.items():
                self._board.add_scalar(f"{Path(name).stem}/{objective}/{key}", value, step)


def _tensorboard(folder: Path, done: int) -> Any:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError:
        raise StepError("--tensorboard needs TensorBoard: pip install tensorboard") from None
    writer: Any = SummaryWriter
    return writer(str(folder / "tensorboard"), purge_step=done + 1 if done else 0)
