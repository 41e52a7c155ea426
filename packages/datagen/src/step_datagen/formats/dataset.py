"""A folder of instances for a training loop of one's own. It imports no torch."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from step_datagen.errors import StepError
from step_datagen.formats.instances import Instance, Instances
from step_datagen.storage.shuffling import ShuffledShards

_IGNORED = -100


class InstanceDataset:
    """One rank's share of a split, already shuffled, as a map-style dataset for a `DataLoader`.

    Over all ranks and workers, an epoch has each instance once. Read it in order, so without
    `shuffle` or a sampler: only then is a window of shards enough to hold in memory.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        split: str = "train",
        *,
        rank: int = 0,
        world_size: int = 1,
        seed: int = 0,
        drop_last: bool = False,
        to_tensor: Callable[[Any], Any] = np.asarray,
    ) -> None:
        """`drop_last` leaves out fewer than `world_size` instances, so all ranks get as many."""
        if not 0 <= rank < world_size:
            raise StepError(f"rank {rank} is none of {world_size}; ranks count from 0")
        self.instances = Instances(folder)
        self._to_tensor = to_tensor
        self._epoch = 0
        self._total = self.instances.count(split)
        used = self._total
        if drop_last:
            used -= self._total % world_size
        self._places = range(used * rank // world_size, used * (rank + 1) // world_size)
        read_shard = partial(self.instances.read_shard, split=split)
        self._order = ShuffledShards(self.instances.shard_counts(split), read_shard, 1, [seed])

    def set_epoch(self, epoch: int) -> None:
        """Choose another order. Workers hear of it only if they start after this."""
        self._epoch = epoch

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: int) -> Instance:
        return self._order.item(self._epoch * self._total + self._places[index])

    def collate(self, batch: Sequence[Instance]) -> dict[str, Any]:
        """Padded arrays under transformers' names and, for `step`, those of the rules."""
        columns = {
            "input_ids": ([i.source_ids for i in batch], 0),
            "attention_mask": ([[1] * len(i.source_ids) for i in batch], 0),
            "labels": ([i.target_ids for i in batch], _IGNORED),
        }
        if self.instances.objective == "step":
            columns["relation_ids"] = [[rule[0] for rule in i.rule_ids] for i in batch], 0
            columns["operation_ids"] = [[rule[1] for rule in i.rule_ids] for i in batch], 0
            columns["rule_mask"] = [[1] * len(i.rule_ids) for i in batch], 0
        return {name: self._to_tensor(_padded(*column)) for name, column in columns.items()}


def _padded(rows: Sequence[Sequence[int]], filler: int) -> Any:
    padded = np.full((len(rows), max(map(len, rows))), filler, np.int64)
    for number, row in enumerate(rows):
        padded[number, : len(row)] = row
    return padded
