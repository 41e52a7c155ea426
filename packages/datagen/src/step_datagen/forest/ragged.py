"""Array arithmetic on rows of different lengths that lie end to end, and on trees."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def starts_of(lengths: Array) -> Array:
    starts: Array = np.cumsum(lengths) - lengths
    return starts


def ranges(starts: Array, lengths: Array) -> Array:
    """The indices from each start on, for its length, end to end."""
    indices: Array = np.repeat(starts - starts_of(lengths), lengths)
    indices += np.arange(len(indices))
    return indices


def row_sums(values: Array, lengths: Array) -> Array:
    running = np.concatenate(([0], np.cumsum(values)))
    sums: Array = np.diff(running[np.cumsum(lengths)], prepend=0)
    return sums


def path_sums(parents: Array, weights: Array, longest_path: int) -> Array:
    """For each node, the weights from it up to its root, whose parent is -1.

    Each round doubles how far a node has looked up.
    """
    above = np.append(parents, -1)
    sums = np.append(weights, 0)
    for _ in range(int(longest_path).bit_length()):
        sums += sums[above]
        above = above[above]
    return sums[:-1]
