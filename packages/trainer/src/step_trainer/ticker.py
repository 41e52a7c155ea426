"""A pace for progress lines that suits both a terminal and a batch job's log file."""

import time

_SECONDS_BETWEEN_LINES = 10.0


class Ticker:
    def __init__(self, seconds: float = _SECONDS_BETWEEN_LINES) -> None:
        self._seconds, self._last = seconds, time.monotonic()

    def due(self) -> bool:
        """True once in each interval."""
        if time.monotonic() - self._last < self._seconds:
            return False
        self.restart()
        return True

    def restart(self) -> None:
        self._last = time.monotonic()
