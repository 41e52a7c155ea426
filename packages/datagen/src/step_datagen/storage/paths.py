"""The paths that callers give, and the folder in which downloads are kept."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
Item = TypeVar("Item")


def one_or_many(given: str | os.PathLike[str] | Iterable[Item]) -> list[str | Item]:
    """The argument as a list, so that one string is not taken for its characters."""
    return [os.fspath(given)] if isinstance(given, str | os.PathLike) else list(given)


def cache_folder(name: str) -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "step"
    return Path(os.environ.get("STEP_CACHE") or default).absolute() / name
