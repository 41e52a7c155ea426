"""Signal handlers for one block of code, and stopping only where the work can be saved."""

import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass


@contextmanager
def handling_signals(
    numbers: Iterable[int], handler: Callable[[int, object], None] | None = None
) -> Iterator[None]:
    """Handle the signals with `handler`, if any. Afterwards the earlier handlers are back."""
    if threading.current_thread() is not threading.main_thread():
        numbers = ()  # Python lets only the main thread set handlers.
    before = {number: signal.getsignal(number) for number in numbers}
    if handler is not None:
        for number in before:
            signal.signal(number, handler)
    try:
        yield
    finally:
        for number, earlier in before.items():
            if earlier is not None:  # None is a handler that was not set from Python.
                signal.signal(number, earlier)


class _Abandoned(BaseException):
    pass


@dataclass
class StopRequest:
    number: int = 0
    """The signal that this process got, if any."""
    abandons: bool = False
    """Whether a signal interrupts the present work, and does not wait for its end."""

    def run_unless_made(self, work: Callable[[], object]) -> bool:
        """Do `work`, but give it up as soon as a stop is requested. Says whether it was done."""
        with suppress(_Abandoned):
            try:
                self.abandons = True
                if not self.number:
                    work()
                    return True
            finally:
                self.abandons = False
        return False

    def exception(self) -> BaseException:
        return KeyboardInterrupt() if self.number == signal.SIGINT else SystemExit(143)


@contextmanager
def deferred_stop(enabled: bool) -> Iterator[StopRequest]:
    """Turns SIGTERM and the first Ctrl-C into a request, so that the step can end and be saved."""
    request = StopRequest()

    def note(number: int, frame: object) -> None:
        if number == signal.SIGINT and request.number:
            raise KeyboardInterrupt
        request.number = number
        # The logging module may be in the middle of a line, and is not re-entrant.
        os.write(2, b"stopping after this step; Ctrl-C stops at once, without saving\n")
        if request.abandons:
            raise _Abandoned

    numbers = (signal.SIGINT, signal.SIGTERM) if enabled else ()
    with handling_signals(numbers, note):
        yield request
