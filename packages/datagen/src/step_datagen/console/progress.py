"""Progress bars, on standard error."""

import sys
from typing import NoReturn

from tqdm import tqdm


def progress_bar(label: str, unit: str, total: int, done: int = 0) -> "tqdm[NoReturn]":
    # In a log file every redraw stays, so draw seldom there.
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(
        desc=label, unit=unit, total=total, initial=done, mininterval=interval, maxinterval=60
    )
