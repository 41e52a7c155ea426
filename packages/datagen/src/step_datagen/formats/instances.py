"""Reading a folder of instances."""

import os
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, groupby
from typing import overload

import numpy as np

from step_datagen.errors import StepError
from step_datagen.formats.manifest import (
    SPLITS,
    InstancesManifest,
    Split,
    read_manifest,
    split_number,
)
from step_datagen.formats.shards import InstanceShard, read_shard
from step_datagen.storage.folder import Folder
from step_datagen.tokens.vocabulary import Vocabulary, id_type
from treeops import Operation

_SAMPLED_SHARDS = 32


@dataclass(frozen=True, slots=True)
class Instance:
    """One source and target. Both lists of ids end in end-of-sequence."""

    rule_ids: tuple[tuple[int, int], ...]
    """Relation id and operation id, in relation-id order. Only `step` has rules."""
    source_ids: list[int]
    target_ids: list[int]
    split: Split
    _origin: "Instances" = field(repr=False, compare=False)
    _source_text: str | None = field(repr=False)
    _target_text: str | None = field(repr=False)
    task_length: int = field(default=0, repr=False)
    """How many of a baseline's source ids name its task, before those of the sentence."""

    @property
    def rules(self) -> dict[str, str]:
        """Relation to operation name."""
        relations = self._origin.relations
        operations = self._origin.operations
        return {relations[relation]: operations[op].name for relation, op in self.rule_ids}

    @property
    def source(self) -> str:
        """The words, with single spaces."""
        decode = self._origin._vocabulary.decode
        if self._source_text is None:
            return decode(self.source_ids[:-1])
        if not self.task_length:
            return self._source_text
        return f"{decode(self.source_ids[: self.task_length])} {self._source_text}"

    @property
    def target(self) -> str:
        return self._target_text or self._origin._vocabulary.decode(self.target_ids[:-1])


class Instances:
    """The instances in a folder that `generate` wrote. Shards are read as they are needed."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = Folder(folder)
        manifest = read_manifest(self._folder)
        if not isinstance(manifest, InstancesManifest):
            raise StepError(f"{self._folder} holds trees. Run step-datagen generate on it first.")
        self._manifest = manifest
        self.counts = manifest.counts
        self.objective = manifest.settings.objective
        self.dialect = manifest.settings.dialect
        self.held_out = manifest.settings.held_out
        self.relations = tuple(manifest.relations)
        self.operations = tuple(Operation(*definition) for definition in manifest.operations)
        self.tokenizer_name = manifest.settings.tokenizer
        self.tokenizer_fingerprint = manifest.tokenizer.fingerprint
        self.fingerprint = manifest.fingerprint
        self.longest_source = manifest.longest_source
        """The most encoder positions of any instance: its rules and its source ids."""
        self.longest_target = manifest.longest_target

    def __len__(self) -> int:
        return self.count()

    def __iter__(self) -> Iterator[Instance]:
        return self.read()

    def count(self, split: str | None = None) -> int:
        return sum(self.shard_counts(split))

    def shard_counts(self, split: str | None = None) -> list[int]:
        """How many instances of `split` each shard has."""
        _check(split)
        return [
            {None: s.count, "train": s.count - s.dev - s.test, "dev": s.dev, "test": s.test}[split]
            for s in self._manifest.shards
        ]

    def read(self, split: str | None = None) -> Iterator[Instance]:
        """The instances of one split, or of all, in the order of the input."""
        for index, count in enumerate(self.shard_counts(split)):
            if count:
                yield from self.read_shard(index, split)

    def sample(self, split: str, most: int) -> list[Instance]:
        """Up to `most` instances, spread over the split: neighbours often share a sentence.

        Of a large folder, only evenly spaced shards are read.
        """
        counts = self.shard_counts(split)
        stride = max(1, len(counts) // _SAMPLED_SHARDS)
        while stride > 1 and sum(counts[::stride]) < 2 * most:
            stride //= 2
        counts = [0 if index % stride else count for index, count in enumerate(counts)]
        total = sum(counts)
        wanted = min(most, total)
        starts = list(accumulate(counts, initial=0))
        places = (number * total // wanted for number in range(wanted))
        chosen: list[Instance] = []
        for index, in_shard in groupby(places, lambda place: bisect_right(starts, place) - 1):
            shard = self.read_shard(index, split)
            chosen += (shard[place - starts[index]] for place in in_shard)
        return chosen

    def read_shard(self, index: int, split: str | None = None) -> Sequence[Instance]:
        """One shard's instances. They stay packed until one is asked for."""
        _check(split)
        shard = read_shard(self._folder, self._manifest.shards[index], InstanceShard)
        return ShardInstances(self, shard, split)

    @cached_property
    def eos_id(self) -> int:
        """What ends each source and target. Shards do not store it, so it may be set to another."""
        assert self._vocabulary.eos_id is not None
        return self._vocabulary.eos_id

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary.read(
            self._folder, self.tokenizer_fingerprint, self._manifest.tokenizer.eos_id
        )


class ShardInstances(Sequence[Instance]):
    def __init__(self, origin: Instances, shard: InstanceShard, split: str | None = None) -> None:
        self._origin = origin
        self._shard = shard
        self._groups = shard.groups()
        self._positions = [
            position
            for position, group in enumerate(self._groups)
            if split in (None, SPLITS[shard.splits[group]])
        ]
        self._sources = np.frombuffer(shard.sources, id_type(shard.id_bytes))
        self._targets = np.frombuffer(shard.targets, id_type(shard.id_bytes))
        self._source_starts = list(accumulate(shard.source_lengths, initial=0))
        self._target_starts = list(accumulate(shard.target_lengths, initial=0))
        self._rule_starts = list(accumulate(shard.rule_counts, initial=0))

    def __len__(self) -> int:
        return len(self._positions)

    @overload
    def __getitem__(self, index: int) -> Instance: ...
    @overload
    def __getitem__(self, index: slice) -> list[Instance]: ...
    def __getitem__(self, index: int | slice) -> Instance | list[Instance]:
        if isinstance(index, slice):
            return list(map(self._instance, self._positions[index]))
        return self._instance(self._positions[index])

    def _instance(self, position: int) -> Instance:
        shard = self._shard
        group = self._groups[position]
        rules = slice(*self._rule_starts[position : position + 2] or [0])
        source = slice(*self._source_starts[group : group + 2])
        target = slice(*self._target_starts[position : position + 2])
        tokenizer = self._origin._manifest.tokenizer
        eos = self._origin.eos_id
        task = shard.sentinels[position : position + 1]
        if shard.named_tasks:
            task = tokenizer.task_names[shard.named_tasks[position]]
        return Instance(
            tuple(zip(shard.rule_relations[rules], shard.rule_operations[rules], strict=True)),
            [*task, *self._sources[source].tolist(), eos],
            [*self._targets[target].tolist(), eos],
            SPLITS[shard.splits[group]],
            self._origin,
            shard.source_texts.get(group),
            shard.target_texts.get(position),
            len(task),
        )


def _check(split: str | None) -> None:
    if split is not None:
        split_number(split)
