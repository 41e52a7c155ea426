"""The errors that a user can mend."""

from collections.abc import Iterable
from difflib import get_close_matches


class TreeopsError(ValueError):
    """A tree, rule, template or file is not valid."""


class TreeError(TreeopsError):
    """Words that form no dependency tree. `word` is the number of the one at fault, if any.

    `kind` is `no root`, `several roots`, `cycle` or `invalid tree`.
    """

    def __init__(self, message: str, word: int | None = None, kind: str = "invalid tree") -> None:
        super().__init__(message)
        self.word, self.kind = word, kind


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of `known`, or nothing."""
    spellings = {each.lower(): each for each in sorted(known)}
    nearest = get_close_matches(name.lower(), spellings, n=1)
    return f" Did you mean {spellings[nearest[0]]!r}?" if nearest else ""
