"""The line in which training shows its loss, its speed and the time left."""

import logging
import time
from collections import deque
from datetime import timedelta
from statistics import mean

from step_datagen.console.progress import Interval
from step_datagen.storage.json_lines import Row

log = logging.getLogger(__name__)


class StepProgress:
    def __init__(self, steps: int) -> None:
        self._steps, self._interval = steps, Interval()
        self._unshown: dict[str, list[Row]] = {}
        self._step_times: deque[tuple[int, float]] = deque(maxlen=200)

    def add(self, step: int, loss_name: str, row: Row) -> None:
        """Count an optimizer step, given as its row of metrics.jsonl."""
        self._unshown.setdefault(loss_name, []).append(row)
        if not self._step_times:
            self._step_times.append((step - 1, time.monotonic() - row["seconds"]))

    def show_if_due(self, step: int) -> None:
        self._step_times.append((step, now := time.monotonic()))
        if not (self._interval.due() or step in (1, self._steps)):
            return
        first, start = self._step_times[0]
        losses = (f"{n} {mean(r['loss'] for r in rows):.4f}" for n, rows in self._unshown.items())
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
