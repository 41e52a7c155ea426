"""Sources of batches: what the training loop needs of its data."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Protocol

from step_datagen import Instance, Instances
from step_datagen.storage import ShuffledShards
from step_trainer.data.examples import EncodedExample

_INSTANCES_AT_ONCE = 768
_MOST_STEPS_AT_ONCE = 32


def steps_at_once(batch_size: int) -> int:
    """How many consecutive batches are best made in one go, as NumPy has a cost for each call."""
    return max(1, min(_INSTANCES_AT_ONCE // batch_size, _MOST_STEPS_AT_ONCE))


class BatchSource(Protocol):
    batch_size: int
    steps_per_epoch: int
    longest: tuple[int, int]
    """The most source positions and the most target positions of any example."""
    fingerprint: str
    """Identifies the data, so that a run resumes only on the same."""

    def batch(self, step: int) -> list[EncodedExample]:
        """The examples of a step, counted from 1."""
        ...


class StoredSource:
    """A `BatchSource` of instances or pairs that were made beforehand."""

    def __init__(
        self, order: ShuffledShards[Any], longest: tuple[int, int], fingerprint: str
    ) -> None:
        self._order = order
        self.longest = longest
        self.fingerprint = fingerprint
        self.batch_size = order.batch_size
        self.steps_per_epoch = order.steps_per_epoch

    def batch(self, step: int) -> list[EncodedExample]:
        return list(map(example_of, self._order.batch(step)))


def shard_source(instances: Instances, batch_size: int, seed: Sequence[int]) -> BatchSource:
    """The training split of a folder that `generate` wrote."""
    read_shard = partial(instances.read_shard, split="train")
    order = ShuffledShards(instances.shard_counts("train"), read_shard, batch_size, seed)
    longest = instances.longest_source, instances.longest_target
    return StoredSource(order, longest, instances.fingerprint)


def example_of(instance: Instance | EncodedExample) -> EncodedExample:
    """The ids of an instance, without its texts."""
    return EncodedExample(instance.rule_ids, instance.source_ids, instance.target_ids)
