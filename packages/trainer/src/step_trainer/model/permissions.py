"""safetensors writes files that only their owner can read, whatever the umask allows."""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def copy_permissions(ordinary: Path, tensor_files: Iterable[Path]) -> None:
    """Give the tensors the permissions of an `ordinary` file that was just written beside them."""
    for file in tensor_files:
        with suppress(OSError):  # Some mounted file systems have no permissions to set.
            shutil.copymode(ordinary, file)
