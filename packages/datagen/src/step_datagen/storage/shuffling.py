"""The order of the data. Step n's batch follows from the seed and n, so nothing is replayed."""

import math
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

Item = TypeVar("Item")

WINDOW_SHARDS = 16


class ShuffledShards(Generic[Item]):
    """Each epoch shuffles the shards, then the items within each window of shards.

    One window is in memory at a time. An epoch's last batch holds what is left.
    """

    def __init__(
        self,
        shard_counts: Sequence[int],
        read_shard: Callable[[int], Sequence[Item]],
        batch_size: int,
        seed: Sequence[int],
    ) -> None:
        self._counts = np.array(shard_counts)
        self._read_shard = read_shard
        self._seed = seed
        self._total = int(self._counts.sum())
        self.batch_size = min(batch_size, self._total)
        self.steps_per_epoch = math.ceil(self._total / batch_size)
        self._epoch: int | None = None
        self._window: int | None = None
        self._shards: list[Sequence[Item]] = []

    def batch(self, step: int) -> list[Item]:
        epoch, number = divmod(step - 1, self.steps_per_epoch)
        start = number * self.batch_size
        positions = range(start, min(start + self.batch_size, self._total))
        return [self.item(epoch * self._total + position) for position in positions]

    def item(self, number: int) -> Item:
        """The item at this place, counted from 0 through one epoch after another."""
        epoch, position = divmod(number, self._total)
        if epoch != self._epoch:
            self._plan(epoch)
        window, position = _find(self._window_starts, position)
        if window != self._window:
            self._read_window(epoch, window)
        shard, index = _find(self._shard_starts, self._order[position])
        return self._shards[shard][index]

    def _plan(self, epoch: int) -> None:
        shards = self._generator(epoch, 0).permutation(np.flatnonzero(self._counts))
        self._windows = np.array_split(shards, math.ceil(len(shards) / WINDOW_SHARDS))
        self._window_starts = _starts([self._counts[window].sum() for window in self._windows])
        self._epoch = epoch
        self._window = None

    def _read_window(self, epoch: int, window: int) -> None:
        shards = self._windows[window]
        self._shards = []  # Free the last window before reading the next.
        self._shards = [self._read_shard(int(shard)) for shard in shards]
        self._shard_starts = _starts(self._counts[shards].tolist())
        items = self._shard_starts[-1]
        self._order = self._generator(epoch, window + 1).permutation(items)
        self._window = window

    def _generator(self, epoch: int, part: int) -> np.random.Generator:
        return np.random.default_rng([*self._seed, epoch, part])


def _starts(counts: Sequence[int]) -> NDArray[np.int64]:
    return np.cumsum([0, *counts])


def _find(starts: NDArray[np.int64], position: int) -> tuple[int, int]:
    """Which part holds a position, and the position within it."""
    part = int(starts.searchsorted(position, side="right")) - 1
    return part, int(position - starts[part])
