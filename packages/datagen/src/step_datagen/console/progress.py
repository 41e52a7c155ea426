"""Progress bars and progress lines, on standard error."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import NoReturn, TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def progress_bar(label: str, unit: str, total: int | None, done: int = 0) -> "tqdm[NoReturn]":
    # In a log file every redraw stays, so draw seldom there.
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(
        desc=label, unit=unit, total=total, initial=done, mininterval=interval, maxinterval=60
    )


def with_progress(
    items: Iterable[Item], label: str, unit: str, total: int | None
) -> Iterator[Item]:
    with progress_bar(label, unit, total) as bar:
        for item in items:
            yield item
            bar.update()


class Interval:
    """Says when it is time for the next progress line, or the next checkpoint."""

    def __init__(self, seconds: float = 10.0) -> None:
        self._seconds = seconds
        self._last = time.monotonic()

    def due(self) -> bool:
        """True once in each interval."""
        if time.monotonic() - self._last < self._seconds:
            return False
        self._last = time.monotonic()
        return True
