"""Where a run's figures go: metrics.jsonl, held_out.jsonl, the log, a tracker and TensorBoard."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from step_datagen.storage.json_lines import append_row, keep_rows_while

STEPS_FILE, HELD_OUT_FILE = "metrics.jsonl", "held_out.jsonl"
_SCORES = {"loss", "exact_match"}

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
        self._folder, self._board = folder, board
        evaluated = done - unevaluated if done else -1
        keep_rows_while(folder / STEPS_FILE, lambda row: row["step"] <= done)
        keep_rows_while(folder / HELD_OUT_FILE, lambda row: row["step"] <= evaluated)

    def held_out(self, step: int, objective: str, scores: Mapping[str, float]) -> None:
        self.write(HELD_OUT_FILE, step, objective, scores)
        self.scores |= {f"dev {n} ({objective})": scores[n] for n in _SCORES & scores.keys()}
        shown = ", ".join(f"{name.replace('_', ' ')} {value:.4g}" for name, value in scores.items())
        log.info(f"step {step} | held-out {objective}: {shown}")

    def write(self, name: str, step: int, objective: str, row: Mapping[str, float]) -> None:
        if self._folder:
            append_row(self._folder / name, {"step": step, "objective": objective, **row})
        if self._track:
            group = objective if name == STEPS_FILE else f"held_out/{objective}"
            self._track({f"{group}/{key}": value for key, value in row.items()}, step)
        if self._board:
            for key, value in row.items():
                self._board.add_scalar(f"{Path(name).stem}/{objective}/{key}", value, step)

    def close(self) -> None:
        if self._board:
            self._board.close()
