"""Where the tokens of one pass of a decoder belong, if each row brings its own number of them."""

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = TypeVar("Array")


class Positions(NamedTuple, Generic[Array]):
    """The tokens stand end to end. Attention pads them to the slots of a [row, step] matrix."""

    rows: Array
    positions: Array
    token_of_slot: Array
    slot_of_token: Array
    distances: Array
    """[row, step, key]: how far the key lies behind the slot's token, or -1 if it lies ahead."""


def place_tokens(counts: Sequence[int], starts: Sequence[int]) -> Positions[NDArray[np.int64]]:
    """Each row has so many tokens, which may be none, from its start on."""
    steps = np.arange(max(counts))
    real = steps < np.array(counts)[:, None]
    positions = np.array(starts)[:, None] + steps * real
    keys = np.arange(positions[real].max() + 1)
    distances = np.maximum(positions[:, :, None] - keys, -1)
    # A padding slot repeats another token, and its result is dropped.
    token_of_slot = real.cumsum() - 1
    slot_of_token = np.flatnonzero(real)
    rows, _ = real.nonzero()
    return Positions(rows, positions[real], token_of_slot, slot_of_token, distances)
