"""From the network's scores to sentences and trees."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from step_datagen.graphs.sessions import Floats
from step_datagen.parsers.embedded.network import Indices

# Scoring arcs is quadratic in a sentence's length, so longer ones are cut.
LONGEST_SENTENCE = 200


def sentence_bounds(start_scores: Floats, paragraph_bounds: Sequence[int]) -> list[int]:
    """The index of each sentence's first word, then the number of words."""
    found = sorted({*paragraph_bounds, *np.flatnonzero(start_scores > 0).tolist()})
    bounds = [0]
    for start, end in pairwise(found):
        while end - start > LONGEST_SENTENCE:
            earliest = start + LONGEST_SENTENCE // 4
            start = earliest + int(start_scores[earliest : start + LONGEST_SENTENCE].argmax())
            bounds.append(start)
        bounds.append(end)
    return bounds


def best_heads(scores: Floats) -> Indices:
    """A tree for each sentence, from scores by sentence, dependent and head.

    Each word takes its best head, and the few sentences where that is no tree are mended.
    """
    heads: Indices = scores.argmax(axis=2)
    roots = heads == np.arange(heads.shape[1])
    tops = _tops(heads)
    is_tree = (roots.sum(axis=1) == 1) & (tops == roots.argmax(axis=1)[:, None]).all(axis=1)
    for sentence in np.flatnonzero(~is_tree):
        heads[sentence] = _mend(scores[sentence])
    return heads


def _mend(scores: Floats) -> Indices:
    """Fix the root, then break cycle after cycle at the arc that costs least to replace."""
    places = np.arange(len(scores))
    as_root = scores.diagonal().copy()
    scores[places, places] = -np.inf
    heads: Indices = scores.argmax(axis=1)
    best = scores[places, heads]
    root = (as_root - best).argmax()
    heads[root] = root
    while True:
        tops = _tops(heads[None])[0]
        attached = np.flatnonzero(tops == root)
        if len(attached) == len(heads):
            return heads
        in_cycle = np.unique(tops[tops != root])
        gains = scores[in_cycle][:, attached] - best[in_cycle, None]
        dependent, head = divmod(int(gains.argmax()), len(attached))
        heads[in_cycle[dependent]] = attached[head]


def _tops(heads: Indices) -> Indices:
    """Where each word's chain of heads ends up: at a root, or somewhere in a cycle."""
    sentences, length = heads.shape
    offsets = np.arange(sentences)[:, None] * length
    tops: Indices = (heads + offsets).ravel()
    for _ in range(length.bit_length()):
        tops = tops[tops]
    within_sentence: Indices = tops.reshape(heads.shape) - offsets
    return within_sentence
