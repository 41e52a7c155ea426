"""What only a local file system offers: permissions, and flushing to the disk."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def copy_permissions(ordinary: Path, files: Iterable[Path]) -> None:
    """Give `files` the permissions of an `ordinary` file that was just written beside them.

    safetensors writes files that only their owner can read, whatever the umask allows.
    """
    for file in files:
        with suppress(OSError):  # Some mounted file systems have no permissions to set.
            shutil.copymode(ordinary, file)


def flush_to_disk(*paths: Path) -> None:
    """Make these files, and these folders' lists of names, outlast a loss of power."""
    if os.name != "posix":
        return
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def raising_os_errors() -> Iterator[None]:
    """safetensors and tokenizers have no type of error for a full disk, and this gives them one."""
    try:
        yield
    except Exception as error:
        if "(os error" not in str(error):
            raise
        raise OSError(error) from None
