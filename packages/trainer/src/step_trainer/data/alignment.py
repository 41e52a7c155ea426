"""Which tokens of a target are copies of which tokens of its source."""

from collections.abc import Sequence
from difflib import SequenceMatcher

import numpy as np

_PASSES = 3
# From this length on, difflib either ignores frequent tokens or may take cubic time.
_LONG_TARGET = 200
_NEIGHBOUR_BONUS = 2

Matches = list[tuple[int, int]]
"""Positions in the source and in the target, which keep their order in both."""


def align(source: Sequence[int], target: Sequence[int]) -> list[int | None]:
    """Each target token's position in the source. No position is copied twice.

    One pass finds what keeps its order, so the later ones find what has moved.
    """
    origins: list[int | None] = [None] * len(target)
    for _ in range(_PASSES):
        uncopied = sorted(set(range(len(source))).difference(origins))
        unexplained = [position for position, origin in enumerate(origins) if origin is None]
        match = _longest_blocks if len(unexplained) < _LONG_TARGET else _best_matches
        matches = match([source[n] for n in uncopied], [target[n] for n in unexplained])
        for in_source, in_target in matches:
            origins[unexplained[in_target]] = uncopied[in_source]
    return origins


def _longest_blocks(source: Sequence[int], target: Sequence[int]) -> Matches:
    blocks = SequenceMatcher(None, source, target, autojunk=False).get_matching_blocks()
    return [(start + n, place + n) for start, place, size in blocks for n in range(size)]


def _best_matches(source: Sequence[int], target: Sequence[int]) -> Matches:
    """The longest common subsequence, with a bonus for neighbours that stay neighbours.

    Time and memory grow with the product of the lengths, whatever the tokens.
    """
    tokens = np.array(target)
    # The best score for the first i and j tokens, and the best that matches the last two.
    best = np.zeros((len(source) + 1, len(target) + 1), np.int32)
    matched = np.full_like(best, -_NEIGHBOUR_BONUS - 1)
    for i, token in enumerate(source):
        before = np.flatnonzero(tokens == token)
        continued = matched[i, before] + _NEIGHBOUR_BONUS
        matched[i + 1, before + 1] = 1 + np.maximum(best[i, before], continued)
        best[i + 1] = np.maximum.accumulate(np.maximum(best[i], matched[i + 1]))

    matches = []
    i, j = len(source), len(target)
    in_run = False
    while best[i, j]:
        if in_run or matched[i, j] == best[i, j]:
            in_run = matched[i, j] == matched[i - 1, j - 1] + _NEIGHBOUR_BONUS + 1
            i, j = i - 1, j - 1
            matches.append((i, j))
        elif best[i - 1, j] == best[i, j]:
            i -= 1
        else:
            j -= 1
    return matches
