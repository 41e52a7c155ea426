"""Sources of batches. Step n's batch follows from the seed and n, so resuming needs no replay."""

import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

import msgspec
import numpy as np
from numpy.typing import NDArray

from step_datagen import Instance, Instances
from step_trainer.data.examples import EncodedExample

WINDOW_SHARDS = 16


class BatchSource(Protocol):
    """What the training loop needs of its data."""

    batch_size: int
    steps_per_epoch: int
    longest: tuple[int, int]
    """The most source positions and the most target positions of any example."""
    fingerprint: str
    """Identifies the data, so that a run resumes only on the same."""

    def batch(self, step: int) -> list[EncodedExample]:
        """The examples of a step, counted from 1."""
        ...


def shard_source(instances: Instances, batch_size: int, seed: Sequence[int]) -> BatchSource:
    """The training split of a folder that `generate` wrote."""
    return ShuffledShards(
        instances.shard_counts("train"),
        partial(instances.read_shard, split="train"),
        batch_size,
        seed,
        (instances.longest_source, instances.longest_target),
        instances.fingerprint,
    )


def pair_source(examples: Sequence[EncodedExample], batch_size: int, seed: int) -> BatchSource:
    """Fine-tuning pairs, which are all in memory."""
    sources, targets = zip(*(example.lengths() for example in examples), strict=True)
    longest = max(sources), max(targets)
    return ShuffledShards(
        [len(examples)], lambda _: examples, batch_size, [seed], longest, fingerprint(examples)
    )


def fingerprint(examples: Sequence[EncodedExample]) -> str:
    """A short hash of the examples' ids."""
    return hashlib.sha256(msgspec.msgpack.encode(examples)).hexdigest()[:16]


def example_of(instance: Instance | EncodedExample) -> EncodedExample:
    """The ids of an instance, without its texts."""
    return EncodedExample(instance.rule_ids, instance.source_ids, instance.target_ids)


class ShuffledShards:
    """Each epoch shuffles the shards, then the examples within each window of shards.

    One window is in memory at a time. An epoch's last batch holds what is left.
    """

    def __init__(
        self,
        shard_counts: Sequence[int],
        read_shard: Callable[[int], Sequence[Instance | EncodedExample]],
        batch_size: int,
        seed: Sequence[int],
        longest: tuple[int, int],
        fingerprint: str,
    ) -> None:
        self._counts, self._read_shard, self._seed = np.array(shard_counts), read_shard, seed
        self._total = int(self._counts.sum())
        self.batch_size = min(batch_size, self._total)
        self.steps_per_epoch = -(-self._total // batch_size)
        self.longest, self.fingerprint = longest, fingerprint
        self._epoch = self._window = -1
        self._shards: list[Sequence[Instance | EncodedExample]] = []

    def batch(self, step: int) -> list[EncodedExample]:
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

    def _at(self, position: int) -> EncodedExample:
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
