"""Signal handlers that last for one block of code."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager


@contextmanager
def handling_signals(
    numbers: Iterable[int], handler: Callable[[int, object], None] | None = None
) -> Iterator[None]:
    """Handle the signals with `handler`, if any. Afterwards the earlier handlers are back."""
    in_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.getsignal(number) for number in numbers if in_main}
    for number in before if handler else ():
        signal.signal(number, handler)
    try:
        yield
    finally:
        for number, earlier in before.items():
            if earlier is not None:  # None is a handler that was not set from Python.
                signal.signal(number, earlier)
