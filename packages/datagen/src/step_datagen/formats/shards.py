"""The shard format: columns in MessagePack under zstd. See docs/reference/formats.md."""

from hashlib import sha256
from itertools import repeat
from operator import add
from typing import Literal, TypeVar

import msgspec
import numpy as np
import zstandard
from msgspec import UNSET, Struct, UnsetType, field

from step_datagen.errors import StepError
from step_datagen.forest.annotations import Annotations
from step_datagen.forest.forest import Forest
from step_datagen.forest.ragged import Array
from step_datagen.formats.manifest import SPLITS, ShardRecord
from step_datagen.storage.folder import Folder

SUFFIX = ".msgpack.zst"

_NUMBER = np.dtype("<u4")


class TreeShard(Struct):
    """A `Forest`, with its columns as little-endian 32-bit numbers."""

    version: Literal[1, 2] = 1
    strings: list[str] = field(default_factory=list)
    lengths: bytes = b""
    heads: bytes = b""
    forms: bytes = b""
    lemmas: bytes = b""
    relations: bytes = b""
    annotations: bytes | UnsetType = UNSET
    """In version 2, `Annotations`. Packed apart, they cost making instances no time."""

    @classmethod
    def of(cls, forest: Forest) -> "TreeShard":
        columns = forest.lengths, forest.heads, forest.forms, forest.lemmas, forest.relations
        shard = cls(1, forest.strings, *map(_packed, columns))
        if forest.annotations:
            shard.version = 2
            shard.annotations = pack(forest.annotations)
        return shard

    def forest(self, whole: bool = False) -> Forest:
        columns = self.lengths, self.heads, self.forms, self.lemmas, self.relations
        lengths, heads, forms, lemmas, relations = map(_unpacked, columns)
        forest = Forest(self.strings, lengths, heads, forms, lemmas, relations)
        if whole and self.annotations is not UNSET:
            forest.annotations = _unpack(self.annotations, Annotations)
        return forest


def _packed(numbers: Array) -> bytes:
    return numbers.astype(_NUMBER).tobytes()


def _unpacked(data: bytes) -> Array:
    return np.frombuffer(data, _NUMBER).astype(int)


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
    # In the place of sentinels, positions in the manifest's `task_names`.
    named_tasks: list[int] | UnsetType = UNSET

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


Columns = TypeVar("Columns")
Shard = TypeVar("Shard", TreeShard, InstanceShard)


def sample_sentences(forest: Forest) -> Array:
    """A few sentences to show, of a length that is easy to read if there are such."""
    readable = (forest.lengths >= 4) & (forest.lengths <= 15)
    return np.argsort(~readable, kind="stable")[:4]


def pack(columns: Struct | Annotations) -> bytes:
    return zstandard.compress(msgspec.msgpack.encode(columns, enc_hook=_packed), 3)


def _unpack(data: bytes, kind: type[Columns]) -> Columns:
    decoder = msgspec.msgpack.Decoder(kind, dec_hook=lambda _, numbers: _unpacked(numbers))
    return decoder.decode(zstandard.decompress(data))


def read_shard(folder: Folder, record: ShardRecord, kind: type[Shard]) -> Shard:
    cure = "Delete the shard if it is there, and run the command that made the folder again."
    try:
        data = folder.read(record.name)
    except FileNotFoundError:
        raise StepError(f"{folder}/{record.name} is missing. {cure}") from None
    if sha256(data).hexdigest() != record.sha256:
        raise StepError(f"{folder}/{record.name} differs from its hash in the manifest. {cure}")
    try:
        return _unpack(data, kind)
    except (msgspec.DecodeError, zstandard.ZstdError) as error:
        raise StepError(f"{folder}/{record.name} is no shard: {error}. {cure}") from None
