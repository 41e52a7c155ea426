"""The shard format: columns in MessagePack under zstd. docs/formats.md describes it."""

import sys
from array import array
from collections.abc import Iterable, Iterator
from hashlib import sha256
from itertools import repeat
from operator import add
from typing import Literal, TypeVar

import msgspec
import zstandard
from msgspec import Struct, field

from step_datagen.errors import StepError
from step_datagen.folder import Folder
from step_datagen.held_out import SPLITS, Split
from step_datagen.manifest import ShardRecord
from treeops import Tree

SUFFIX = ".msgpack.zst"


class TreeShard(Struct):
    """`lengths` has an entry for each sentence, the other columns one for each word."""

    version: Literal[1] = 1
    lengths: list[int] = field(default_factory=list)
    forms: list[str] = field(default_factory=list)
    lemmas: list[str] = field(default_factory=list)
    heads: list[int] = field(default_factory=list)
    relations: list[str] = field(default_factory=list)

    def add(self, tree: Tree) -> None:
        self.lengths.append(len(tree.forms))
        self.forms += tree.forms
        self.lemmas += tree.lemmas
        self.heads += tree.heads
        self.relations += tree.relations

    def trees(self) -> Iterator[Tree]:
        start = 0
        for length in self.lengths:
            words = slice(start, start + length)
            yield Tree(
                self.forms[words], self.heads[words], self.relations[words], self.lemmas[words]
            )
            start += length


class InstanceShard(Struct):
    """Instances in groups that share a source. Lengths count tokens, without end-of-sequence."""

    version: Literal[1] = 1
    id_bytes: Literal[2, 4] = 2

    # One entry for each source.
    sources: bytearray = field(default_factory=bytearray)
    source_lengths: list[int] = field(default_factory=list)
    splits: list[int] = field(default_factory=list)
    group_sizes: list[int] = field(default_factory=list)

    # One entry for each instance. Only `step` has rules, and only the baselines a sentinel.
    targets: bytearray = field(default_factory=bytearray)
    target_lengths: list[int] = field(default_factory=list)
    rule_counts: list[int] = field(default_factory=list)
    sentinels: list[int] = field(default_factory=list)

    # One entry for each rule.
    rule_relations: list[int] = field(default_factory=list)
    rule_operations: list[int] = field(default_factory=list)

    # The text of the few sources and targets that their ids do not spell, by position.
    source_texts: dict[int, str] = field(default_factory=dict)
    target_texts: dict[int, str] = field(default_factory=dict)

    # For `stats`: sentences by recursion depth, and a few trees with their first instances.
    depths: dict[str, dict[int, int]] = field(default_factory=dict)
    sample_trees: TreeShard = field(default_factory=TreeShard)
    sample_instances: list[int] = field(default_factory=list)

    def add_source(self, ids: bytes, split: Split, instances: int) -> None:
        self.sources += ids
        self.source_lengths.append(len(ids) // self.id_bytes)
        self.splits.append(SPLITS.index(split))
        self.group_sizes.append(instances)

    def add_target(self, ids: bytes) -> None:
        self.targets += ids
        self.target_lengths.append(len(ids) // self.id_bytes)

    def groups(self) -> list[int]:
        """For each instance, the position of its source."""
        return [group for group, size in enumerate(self.group_sizes) for _ in range(size)]

    def split_sizes(self) -> tuple[int, int, int]:
        """How many instances there are in all, in dev and in test."""
        sizes = [0] * len(SPLITS)
        for split, size in zip(self.splits, self.group_sizes, strict=True):
            sizes[split] += size
        return sum(sizes), sizes[1], sizes[2]

    def longest(self) -> tuple[int, int]:
        """The most positions that an instance takes in the encoder, and in the decoder."""
        sources = map(self.source_lengths.__getitem__, self.groups())
        prefixes = self.rule_counts or repeat(1 if self.sentinels else 0)
        encoder = max(map(add, sources, prefixes), default=0)
        return encoder + 1, max(self.target_lengths, default=0) + 1


Shard = TypeVar("Shard", TreeShard, InstanceShard)


def pack_ids(ids: Iterable[int], id_bytes: int) -> bytes:
    packed = array("H" if id_bytes == 2 else "I", ids)
    if sys.byteorder == "big":
        packed.byteswap()
    return packed.tobytes()


def unpack_ids(data: bytes | bytearray, id_bytes: int) -> "array[int]":
    ids = array("H" if id_bytes == 2 else "I", data)
    if sys.byteorder == "big":
        ids.byteswap()
    return ids


def pack(shard: TreeShard | InstanceShard) -> bytes:
    return zstandard.compress(msgspec.msgpack.encode(shard), 3 if type(shard) is TreeShard else 6)


def read_shard(folder: Folder, record: ShardRecord, kind: type[Shard]) -> Shard:
    cure = "Copy the folder again, or make it anew."
    try:
        data = folder.read(record.name)
    except FileNotFoundError:
        raise StepError(f"{folder}/{record.name} is missing. {cure}") from None
    if sha256(data).hexdigest() != record.sha256:
        raise StepError(f"{folder}/{record.name} differs from its hash in the manifest. {cure}")
    try:
        return msgspec.msgpack.decode(zstandard.decompress(data), type=kind)
    except (msgspec.DecodeError, zstandard.ZstdError) as error:
        raise StepError(f"{folder}/{record.name} is no shard: {error}. {cure}") from None
