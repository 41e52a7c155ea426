"""The batch of step n, as a function of the seed and n. Resuming needs no replay."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from step_trainer.data.examples import Example

WINDOW_SHARDS = 16


class Record(Protocol):
    @property
    def rule_ids(self) -> Sequence[tuple[int, int]]: ...
    @property
    def source_ids(self) -> Sequence[int]: ...
    @property
    def target_ids(self) -> Sequence[int]: ...


def example_of(record: Record) -> Example:
    return Example(record.rule_ids, record.source_ids, record.target_ids)


class BatchOrder:
    """Each epoch shuffles the shards, then the examples within each window of shards.

    One window is in memory at a time. An epoch's last batch holds what is left.
    """

    def __init__(
        self,
        shard_counts: Sequence[int],
        read_shard: Callable[[int], Sequence[Record]],
        batch_size: int,
        seed: Sequence[int],
    ) -> None:
        self._counts, self._read_shard, self._seed = np.array(shard_counts), read_shard, seed
        self._total = int(self._counts.sum())
        self.batch_size = min(batch_size, self._total)
        self.steps_per_epoch = -(-self._total // batch_size)
        self._epoch = self._window = -1
        self._shards: list[Sequence[Record]] = []

    def batch(self, step: int) -> list[Example]:
        """The examples of a step, counted from 1."""
        epoch, number = divmod(step - 1, self.steps_per_epoch)
        if epoch != self._epoch:
            self._plan(epoch)
        start = number * self.batch_size
        return [self._at(n) for n in range(start, min(start + self.batch_size, self._total))]

    def _plan(self, epoch: int) -> None:
        shards = self._generator(epoch, 0).permutation(np.flatnonzero(self._counts))
        self._windows = np.array_split(shards, -(-len(shards) // WINDOW_SHARDS))
        self._window_starts = _starts([self._counts[window].sum() for window in self._windows])
        self._epoch, self._window = epoch, -1

    def _at(self, position: int) -> Example:
        window, position = _find(self._window_starts, position)
        if window != self._window:
            self._shards = []  # Free the last window before reading the next.
            self._shards = [self._read_shard(int(shard)) for shard in self._windows[window]]
            self._shard_starts = _starts(self._counts[self._windows[window]].tolist())
            self._order = self._generator(self._epoch, window + 1).permutation(
                self._shard_starts[-1]
            )
            self._window = window
        shard, index = _find(self._shard_starts, self._order[position])
        return example_of(self._shards[shard][index])

    def _generator(self, epoch: int, part: int) -> np.random.Generator:
        return np.random.default_rng([*self._seed, epoch, part])


def _starts(counts: Sequence[int]) -> NDArray[np.int64]:
    return np.cumsum([0, *counts])


def _find(starts: NDArray[np.int64], position: int) -> tuple[int, int]:
    """Which part holds a position, and the position within it."""
    part = int(starts.searchsorted(position, side="right")) - 1
    return part, int(position - starts[part])
