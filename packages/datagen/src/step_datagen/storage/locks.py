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

_BEAT_SECONDS = 2.0
_MISSED_BEATS = 8
_LEASE_BYTES = 16

logger = logging.getLogger(__name__)


class FolderBusy(StepError):
    """Another process holds the folder's lock."""


def lock(folder: Folder, name: str, shown: object, wait: bool) -> AbstractContextManager[None]:
    """Hold the lock file `name` in `folder`. Only a local folder can be waited for."""
    busy = FolderBusy(f"another job is writing to {shown}. Wait for it, or choose another --out.")
    if folder.local:
        return _file_lock(f"{folder.path}/{name}", busy, wait)
    return _lease(folder, name, busy)


def is_lock(folder: Folder, size: int) -> bool:
    """Whether a file of this size can be a lock. Locking would wipe any other."""
    return size <= (0 if folder.local else _LEASE_BYTES)


@contextmanager
def _file_lock(path: str, busy: FolderBusy, wait: bool) -> Iterator[None]:
    from filelock import FileLock, Timeout

    os.makedirs(os.path.dirname(path), exist_ok=True)
    try:
        held = FileLock(path).acquire(blocking=wait)
    except Timeout:
        raise busy from None
    with held:
        yield


@contextmanager
def _lease(work: Folder, name: str, busy: FolderBusy) -> Iterator[None]:
    """An object store has no locks, so the holder keeps rewriting a file. Clocks need not agree."""
    try:
        work.write(name, secrets.token_bytes(_LEASE_BYTES), only_if_new=True)
    except FileExistsError:
        logger.info("Checking whether an earlier job on this folder still runs.")
        _wait_for_silence(work, name, busy)
        # Of two jobs that take over at once, the one whose write came first sees the other's.
        mine = secrets.token_bytes(_LEASE_BYTES)
        work.write(name, mine)
        time.sleep(_BEAT_SECONDS)
        if work.read(name) != mine:
            raise busy from None
    released = threading.Event()

    def beat() -> None:
        while not released.wait(_BEAT_SECONDS):
            with suppress(StepError):  # The next beat tries again.
                work.write(name, secrets.token_bytes(_LEASE_BYTES))

    heartbeat = threading.Thread(target=beat, daemon=True)
    heartbeat.start()
    try:
        yield
    finally:
        released.set()
        heartbeat.join()
        work.remove(name)


def _wait_for_silence(work: Folder, name: str, busy: FolderBusy) -> None:
    with suppress(FileNotFoundError):
        last = work.read(name)
        for _ in range(_MISSED_BEATS):
            time.sleep(_BEAT_SECONDS)
            if work.read(name) != last:
                raise busy
