"""What a run reports: metrics.jsonl, held_out.jsonl, the log and TensorBoard."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import msgspec

from step_datagen import StepError
from step_datagen.console.progress import Interval
from step_trainer.loop.gradient import PreparedBatch

_STEPS_FILE, _HELD_OUT_FILE = "metrics.jsonl", "held_out.jsonl"
_SCORES = {"loss", "exact_match"}

Track = Callable[[dict[str, float], int], object]
"""Gets figures by their names, and their step. `wandb.log` and `mlflow.log_metrics` are such."""

log = logging.getLogger(__name__)


class TrainingLog:
    def __init__(
        self,
        folder: Path | None,
        done: int,
        steps: int,
        tensorboard: bool,
        reviewed: int,
        track: Track | None = None,
    ) -> None:
        """Forgets what a killed run wrote after the steps that are `done` and `reviewed`."""
        self._folder, self._steps, self._track = folder, steps, track
        self.scores: dict[str, float] = {}
        """The newest held-out scores."""
        self._interval = Interval()
        self._recent: dict[str, list[dict[str, Any]]] = {}
        self._step_times: deque[tuple[int, float]] = deque(maxlen=200)
        self._board: Any = None
        if folder:
            _keep_through(folder / _STEPS_FILE, done)
            _keep_through(folder / _HELD_OUT_FILE, reviewed if done else -1)
            if tensorboard:
                self._board = _tensorboard(folder, done)

    def optimizer_step(
        self,
        step: int,
        objective: str,
        batch: PreparedBatch,
        loss: float,
        seconds: float,
        waited: float,
    ) -> None:
        shapes = [plan.shape for plan, _ in batch.parts]
        slots = sum(s.examples * (s.longest_source + s.longest_target) for s in shapes)
        filled = sum(s.source_tokens + s.target_tokens for s in shapes)
        prefix = batch.budget.tuned_prefix
        row = {
            "loss": loss,
            "instances": len(batch.examples),
            "seconds": round(seconds, 6),
            "tokens": sum(prefix + sum(map(len, example)) for example in batch.examples),
            "micro_batches": len(shapes),
            "padding": round(1 - filled / slots, 4) if slots else 0.0,
            "data_wait": round(waited, 6),
        }
        self._write(_STEPS_FILE, step, objective, row)
        name = objective if batch.examples[0].target_ids else "encoder only"
        self._recent.setdefault(name, []).append(row)
        if not self._step_times:
            self._step_times.append((step - 1, time.monotonic() - seconds))

    def end_step(self, step: int) -> None:
        times = self._step_times
        times.append((step, time.monotonic()))
        if not (self._interval.due() or step in (1, self._steps)):
            return
        rows = [row for recent in self._recent.values() for row in recent]
        losses = (
            f"{name} {sum(row['loss'] for row in recent) / len(recent):.4f}"
            for name, recent in self._recent.items()
        )
        seconds = sum(row["seconds"] for row in rows)
        left = (self._steps - step) * (times[-1][1] - times[0][1]) / (step - times[0][0])
        log.info(
            f"step {step}/{self._steps} | loss: {', '.join(losses)} | "
            f"{sum(row['tokens'] for row in rows) / seconds:,.0f} tokens/s | "
            f"attention padding {sum(row['padding'] for row in rows) / len(rows):.0%} | "
            f"data wait {sum(row['data_wait'] for row in rows) / seconds:.1%} | "
            f"{timedelta(seconds=round(left))} left"
        )
        self._recent.clear()

    def held_out(self, step: int, objective: str, scores: Mapping[str, float]) -> None:
        self._write(_HELD_OUT_FILE, step, objective, scores)
        self.scores |= {
            f"dev {name} ({objective})": scores[name] for name in _SCORES & scores.keys()
        }
        shown = ", ".join(f"{name.replace('_', ' ')} {value:.4g}" for name, value in scores.items())
        log.info(f"step {step} | held-out {objective}: {shown}")

    def close(self) -> None:
        if self._board:
            self._board.close()

    def _write(self, name: str, step: int, objective: str, row: Mapping[str, float]) -> None:
        if self._folder:
            with open(self._folder / name, "ab") as file:
                file.write(
                    msgspec.json.encode({"step": step, "objective": objective, **row}) + b"\n"
                )
        if self._track:
            group = objective if name == _STEPS_FILE else f"held_out/{objective}"
            self._track({f"{group}/{key}": value for key, value in row.items()}, step)
        if self._board:
            for key, value in row.items():
                self._board.add_scalar(f"{Path(name).stem}/{objective}/{key}", value, step)


def read_history(folder: Path, objective: str) -> list[dict[str, Any]]:
    """Each held-out measurement, with the instances and the seconds of training up to its step."""
    if not all((folder / name).is_file() for name in (_STEPS_FILE, _HELD_OUT_FILE)):
        return []
    measured = {r["step"]: r for r in _rows(folder / _HELD_OUT_FILE) if r["objective"] == objective}
    totals = {"trained_instances": 0, "seconds": 0.0}
    history = {0: measured[0] | totals} if 0 in measured else {}
    for row in _rows(folder / _STEPS_FILE):
        totals["seconds"] += row["seconds"]
        totals["trained_instances"] += row["instances"] * (row["objective"] == objective)
        if row["step"] in measured:
            history[row["step"]] = measured[row["step"]] | totals
    return list(history.values())


def read_training_cost(
    folder: Path, objective: str | None = None, last_step: float = math.inf
) -> tuple[int, float] | None:
    """The instances, of one objective or all, and the seconds of a training folder's steps."""
    if not (folder / _STEPS_FILE).is_file():
        return None
    instances, seconds = 0, 0.0
    for row in _rows(folder / _STEPS_FILE):
        if row["step"] <= last_step:
            instances += row["instances"] * (objective in (None, row["objective"]))
            seconds += row["seconds"]
    return instances, seconds


def _rows(path: Path) -> Iterator[dict[str, Any]]:
    """The rows, up to a line that a kill has cut short."""
    with open(path, "rb") as file, suppress(msgspec.DecodeError):
        yield from map(msgspec.json.decode, file)


def _keep_through(path: Path, step: int) -> None:
    if not path.exists():
        return
    with open(path, "r+b") as file:
        size = 0
        for line in file:
            try:
                if not line.endswith(b"\n") or msgspec.json.decode(line)["step"] > step:
                    break
            except msgspec.DecodeError:
                break
            size += len(line)
        file.truncate(size)


def _tensorboard(folder: Path, done: int) -> Any:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError:
        raise StepError("--tensorboard needs TensorBoard: pip install tensorboard") from None
    writer: Any = SummaryWriter
    return writer(str(folder / "tensorboard"), purge_step=done + 1 if done else 0)
