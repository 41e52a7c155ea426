"""Arguments that take one path or several."""

import os
from collections.abc import Iterable
from typing import TypeVar

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
Item = TypeVar("Item")


def one_or_many(given: str | os.PathLike[str] | Iterable[Item]) -> list[str | Item]:
    """The argument as a list, so that one string is not taken for its characters."""
    return [os.fspath(given)] if isinstance(given, str | os.PathLike) else list(given)
