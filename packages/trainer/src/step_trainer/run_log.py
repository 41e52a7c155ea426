"""Where a run's figures go: metrics.jsonl, held_out.jsonl, the log, a tracker and TensorBoard."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from statistics import mean
from typing import Any

import msgspec

from step_datagen.console import Interval

STEPS_FILE = "metrics.jsonl"
HELD_OUT_FILE = "held_out.jsonl"
_SCORES = {"loss", "exact_match"}

Row = dict[str, Any]
Track = Callable[[dict[str, float], int], object]
"""Gets figures by their names, and their step. `wandb.log` and `mlflow.log_metrics` are such."""

log = logging.getLogger(__name__)


class RunLog:
    def __init__(self, track: Track | None) -> None:
        self._track = track
        self._folder: Path | None = None
        self._board: Any = None
        self.scores: dict[str, float] = {}
        """The newest held-out scores."""

    def open_files(self, folder: Path, done: int, unevaluated: bool, board: Any) -> None:
        """Write to `folder` too, and forget what a killed run wrote there after step `done`."""
        self._folder = folder
        self._board = board
        _keep_rows_while(folder / STEPS_FILE, lambda row: row["step"] <= done)
        # The scores of step `done` are taken again if it is the start, or a stop broke them off.
        scored = done - 1 if unevaluated or done == 0 else done
        _keep_rows_while(folder / HELD_OUT_FILE, lambda row: row["step"] <= scored)

    def held_out(self, step: int, objective: str, scores: Mapping[str, float]) -> None:
        self.write(HELD_OUT_FILE, step, objective, scores)
        for name in _SCORES & scores.keys():
            self.scores[f"dev {name} ({objective})"] = scores[name]
        shown = ", ".join(f"{name.replace('_', ' ')} {value:.4g}" for name, value in scores.items())
        log.info(f"step {step} | held-out {objective}: {shown}")

    def write(self, name: str, step: int, objective: str, row: Mapping[str, float]) -> None:
        if self._folder:
            line = msgspec.json.encode({"step": step, "objective": objective, **row})
            with open(self._folder / name, "ab") as file:
                file.write(line + b"\n")
        if self._track:
            group = objective if name == STEPS_FILE else f"held_out/{objective}"
            self._track({f"{group}/{key}": value for key, value in row.items()}, step)
        if self._board:
            for key, value in row.items():
                self._board.add_scalar(f"{Path(name).stem}/{objective}/{key}", value, step)

    def close(self) -> None:
        if self._board:
            self._board.close()


class StepProgress:
    """The line in which training shows its loss, its speed and the time left."""

    def __init__(self, steps: int) -> None:
        self._steps = steps
        self._interval = Interval()
        self._unshown: dict[str, list[Row]] = {}
        self._step_times: deque[tuple[int, float]] = deque(maxlen=200)

    def add(self, step: int, loss_name: str, row: Row) -> None:
        """Count an optimizer step, given as its row of metrics.jsonl."""
        self._unshown.setdefault(loss_name, []).append(row)
        if not self._step_times:
            self._step_times.append((step - 1, time.monotonic() - row["seconds"]))

    def show_if_due(self, step: int) -> None:
        now = time.monotonic()
        self._step_times.append((step, now))
        if not (self._interval.due() or step in (1, self._steps)):
            return
        first, start = self._step_times[0]
        losses = [
            f"{name} {mean(row['loss'] for row in unshown):.4f}"
            for name, unshown in self._unshown.items()
        ]
        rows = [row for unshown in self._unshown.values() for row in unshown]
        seconds = sum(row["seconds"] for row in rows)
        left = (self._steps - step) * (now - start) / (step - first)
        log.info(
            f"step {step}/{self._steps} | loss: {', '.join(losses)} | "
            f"{sum(row['tokens'] for row in rows) / seconds:,.0f} tokens/s | "
            f"attention padding {mean(row['padding'] for row in rows):.0%} | "
            f"data wait {sum(row['data_wait'] for row in rows) / seconds:.1%} | "
            f"{timedelta(seconds=round(left))} left"
        )
        self._unshown.clear()


def read_rows(path: Path) -> Iterator[Row]:
    """The rows of a log, up to a line that a kill has cut short."""
    with open(path, "rb") as file, suppress(msgspec.DecodeError):
        yield from map(msgspec.json.decode, file)


def _keep_rows_while(path: Path, wanted: Callable[[Row], bool]) -> None:
    """Cut the file, if there is one, before its first row that is not whole or not `wanted`."""
    if not path.exists():
        return
    with open(path, "r+b") as file:
        size = 0
        with suppress(msgspec.DecodeError):
            for line in file:
                if not (line.endswith(b"\n") and wanted(msgspec.json.decode(line))):
                    break
                size += len(line)
        file.truncate(size)
