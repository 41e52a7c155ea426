"""One job at a time in a folder. A killed job leaves no lock that a person must remove."""

import logging
import os
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from step_datagen.errors import StepError
from step_datagen.storage.folder import Folder

LOCK = "lock"

_BEAT_SECONDS = 2.0
_MISSED_BEATS = 8

logger = logging.getLogger(__name__)


def lock(work: Folder, out: Folder) -> AbstractContextManager[None]:
    busy = StepError(f"another job is writing to {out}. Wait for it, or choose another --out.")
    return file_lock(f"{work.path}/{LOCK}", busy) if work.local else _lease(work, busy)


@contextmanager
def file_lock(path: str | os.PathLike[str], busy: StepError) -> Iterator[None]:
    from filelock import FileLock, Timeout

    os.makedirs(os.path.dirname(path), exist_ok=True)
    try:
        held = FileLock(path).acquire(blocking=False)
    except Timeout:
        raise busy from None
    with held:
        yield


@contextmanager
def _lease(work: Folder, busy: StepError) -> Iterator[None]:
    """An object store has no locks, so the holder keeps rewriting a file. Clocks need not agree."""
    try:
        work.write(LOCK, secrets.token_bytes(16), only_if_new=True)
    except FileExistsError:
        logger.info("Checking whether an earlier job on this folder still runs.")
        _wait_for_silence(work, busy, _MISSED_BEATS)
        # Of two jobs that take over at once, the one whose write came first sees the other's.
        mine = secrets.token_bytes(16)
        work.write(LOCK, mine)
        time.sleep(_BEAT_SECONDS)
        if work.read(LOCK) != mine:
            raise busy from None
    released = threading.Event()

    def beat() -> None:
        while not released.wait(_BEAT_SECONDS):
            with suppress(StepError):  # The next beat tries again.
                work.write(LOCK, secrets.token_bytes(16))

    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield
    finally:
        released.set()
        heart.join()
        work.remove(LOCK)


def _wait_for_silence(work: Folder, busy: StepError, beats: int) -> None:
    with suppress(FileNotFoundError):
        last = work.read(LOCK)
        for _ in range(beats):
            time.sleep(_BEAT_SECONDS)
            if work.read(LOCK) != last:
                raise busy
