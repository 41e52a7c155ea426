"""Where a run's figures go: metrics.jsonl, held_out.jsonl, the log, a tracker and TensorBoard."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from step_datagen.batches.cutting import Shape
from step_datagen.formats.examples import EncodedExample
from step_datagen.storage.json_lines import Row, append_row, keep_rows_while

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
        self._clock = self._waited = 0.0
        self.scores: dict[str, float] = {}
        """The newest held-out scores."""

    def open_files(self, folder: Path, done: int, unevaluated: bool, board: Any) -> None:
        """Write to `folder` too, and forget what a killed run wrote there after step `done`."""
        self._folder, self._board = folder, board
        evaluated = done - unevaluated if done else -1
        keep_rows_while(folder / STEPS_FILE, lambda row: row["step"] <= done)
        keep_rows_while(folder / HELD_OUT_FILE, lambda row: row["step"] <= evaluated)

    @contextmanager
    def waiting_for_data(self) -> Iterator[None]:
        """A step's time starts with this."""
        self._clock = time.perf_counter()
        yield
        self._waited = time.perf_counter() - self._clock

    def cost_of_step(
        self, examples: Sequence[EncodedExample], shapes: Sequence[Shape], tuned_prefix: int
    ) -> Row:
        """That of the optimizer step which has just ended. The next one's time starts."""
        now = time.perf_counter()
        slots = sum(s.examples * (s.longest_source + s.longest_target) for s in shapes)
        filled = sum(s.source_tokens + s.target_tokens for s in shapes)
        row = {
            "instances": len(examples),
            "seconds": now - self._clock,
            "tokens": sum(sum(example.lengths(tuned_prefix)) for example in examples),
            "micro_batches": len(shapes),
            "padding": round(1 - filled / slots, 4) if slots else 0.0,
            "data_wait": round(self._waited, 6),
        }
        self._clock, self._waited = now, 0.0
        return row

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
