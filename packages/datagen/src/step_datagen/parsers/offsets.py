"""Where a text's sentences stand in it, though the parser saw a cleaned copy."""

from array import array
from collections.abc import Iterable, Iterator
from functools import lru_cache
from unicodedata import normalize

import regex

from treeops import Tree

# Cleaning drops, replaces or composes these. Every other character comes through in its order.
_UNSTABLE = regex.compile(r"[\s\p{M}\p{Cc}\p{Cf}\p{Cs}\p{DI}]")
_COLOUR_CODE = regex.compile(r"\x1b\[[0-9;]{0,30}m")
_MARKS = regex.compile(r"[\p{M}\U000e0020-\U000e007f]*")


def offsets_of(text: str, trees: Iterable[Tree]) -> Iterator[tuple[int, int]]:
    """The start and end of each of the sentences that were parsed from `text`, in their order.

    A sentence that the text does not spell gets an empty span.
    """
    stable, positions = _stable_characters(text)
    searched = end = 0
    for tree in trees:
        spelt = "".join(token.form for token in tree.tokens())
        wanted = "".join(map(_stable_part, spelt))
        found = stable.find(wanted, searched)
        if not wanted or found < 0:
            yield end, end
            continue
        searched = found + len(wanted)
        start = max(positions[found], end)
        end = _MARKS.match(text, positions[searched - 1] + 1).end()
        yield start, end


def _stable_characters(text: str) -> tuple[str, "array[int]"]:
    """What cleaning leaves alone of `text`, and the offset that each character of that has."""
    uncoloured = _COLOUR_CODE.sub(lambda code: " " * len(code[0]), text)
    parts = list(map(_stable_part, uncoloured))
    positions = array("q", (offset for offset, part in enumerate(parts) for _ in part))
    return "".join(parts), positions


@lru_cache(maxsize=1 << 16)
def _stable_part(character: str) -> str:
    part: str = _UNSTABLE.sub("", normalize("NFD", character))
    return part
