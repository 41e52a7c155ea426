"""`--deduplicate`: finding the sentences whose words an earlier sentence has.

The sentences are hashed in parts of about `_AT_ONCE`. In each round, a worker finds the repeats
within one part, sorts the other hashes into buckets, and writes them as one file. A part of the
next round is the same bucket of several such files. The search ends when each bucket is one part.

So memory and the reads of a part are bounded, and a round has about as many files as the first.
"""

from collections.abc import Sequence
from functools import partial
from hashlib import blake2b
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from step_datagen.console.progress import with_progress
from step_datagen.corpus.units import TreeUnit
from step_datagen.forest.ragged import Array
from step_datagen.jobs.workers import Workers
from step_datagen.storage.folder import Folder, file_system
from step_datagen.storage.network import reporting_read_errors

_AT_ONCE = 500_000
_MOST_BUCKETS = 64
# With 128 bits, two of a billion sentences share a hash with a chance of 1e-21.
_ENTRY = np.dtype([("high", "<u8"), ("low", "<u8"), ("sentence", "<i8")])
_FOLDER = "repeats"


class _Range(NamedTuple):
    file: str
    start: int
    end: int


class _Part(NamedTuple):
    """The sentences of some units, or the hashes in some ranges, in the corpus's order."""

    units: Sequence[TreeUnit] = ()
    ranges: Sequence[_Range] = ()


def mark_repeats(units: Sequence[TreeUnit], workers: Workers, work: Folder) -> list[TreeUnit]:
    """The units with their `repeats`. `work` is a folder that all workers can write to."""
    if not units:
        return []
    groups: dict[int, list[TreeUnit]] = {}
    for unit in units:
        groups.setdefault(unit.first_sentence // _AT_ONCE, []).append(unit)
    marks = _Marks(units)
    buckets = [[_Part(units=group) for group in groups.values()]]
    while buckets:
        buckets = _search_round(buckets, marks, workers, work / _FOLDER)
    work.remove(_FOLDER)
    return [replace(unit, repeats=bits) for unit, bits in zip(units, marks.by_unit(), strict=True)]


class _Marks:
    """One bit for each sentence. Each unit starts a new byte."""

    def __init__(self, units: Sequence[TreeUnit]) -> None:
        self._firsts = np.array([unit.first_sentence for unit in units])
        self._starts = np.cumsum([0, *(-(-unit.shard.count // 8) for unit in units)])
        self._bits = np.zeros(self._starts[-1], np.uint8)

    def add(self, sentences: Array) -> None:
        units = self._firsts.searchsorted(sentences, side="right") - 1
        byte, bit = np.divmod(sentences - self._firsts[units], 8)
        np.bitwise_or.at(self._bits, self._starts[units] + byte, (128 >> bit).astype(np.uint8))

    def by_unit(self) -> list[bytes]:
        return [self._bits[start:end].tobytes() for start, end in pairwise(self._starts)]


def _search_round(
    buckets: list[list[_Part]], marks: _Marks, workers: Workers, folder: Folder
) -> list[list[_Part]]:
    """Mark the repeats within each part, and return the finer buckets. All have as many parts."""
    width = len(buckets[0])
    splits = min(width, _MOST_BUCKETS)
    parts = list(enumerate(part for bucket in buckets for part in bucket))
    searched = workers.map(partial(_search_part, folder, len(buckets), splits), parts)
    written = {}
    for (number, _), (repeats, ranges) in with_progress(searched, "compare", "part", len(parts)):
        marks.add(repeats)
        written[number] = ranges
    finer = []
    for first in range(0, len(parts), width):
        for column in zip(*(written[first + n] for n in range(width)), strict=True):
            finer.append([_Part(ranges=column[n : n + splits]) for n in range(0, width, splits)])
    return finer


def _search_part(
    folder: Folder, buckets: int, splits: int, numbered: tuple[int, _Part]
) -> tuple[Array, list[_Range]]:
    """The repeats within a part, and where its other hashes now lie, if any are left to compare."""
    number, part = numbered
    entries = np.frombuffer(_hash(part.units) if part.units else _read(folder, part.ranges), _ENTRY)
    is_repeat = _is_repeat(entries)
    repeats, entries = entries["sentence"][is_repeat], entries[~is_repeat]
    if splits == 1:
        return repeats, []
    # Earlier rounds have used up the hash's remainder by `buckets`.
    homes = (entries["low"] // buckets % splits).astype(np.uint8)
    name = f"{buckets}-{number}"
    folder.write(name, entries[np.argsort(homes, kind="stable")].tobytes())
    ends = np.bincount(homes, minlength=splits).cumsum() * _ENTRY.itemsize
    return repeats, [_Range(name, start, end) for start, end in pairwise([0, *ends.tolist()])]


def _hash(units: Sequence[TreeUnit]) -> bytearray:
    data = bytearray()
    for unit in units:
        forest = unit.read()
        for number, words in enumerate(forest.texts(forest.forms), unit.first_sentence):
            data += blake2b("\t".join(words).encode(), digest_size=16).digest()
            data += number.to_bytes(8, "little")
    return data


def _read(folder: Folder, ranges: Sequence[_Range]) -> bytes:
    files, path = file_system(folder.url)
    # An object store has no way to ask for an empty range.
    wanted = [(f"{path}/{file}", start, end) for file, start, end in ranges if start < end]
    if not wanted:
        return b""
    paths, starts, ends = map(list, zip(*wanted, strict=True))
    with reporting_read_errors(folder.url):
        return b"".join(files.cat_ranges(paths, starts, ends, on_error="raise"))


def _is_repeat(entries: Array) -> Array:
    """For entries of which equal ones stand in the order of their sentences."""
    order = np.lexsort([entries["high"], entries["low"]])
    hashes, is_repeat = entries[["high", "low"]][order], np.zeros(len(entries), bool)
    is_repeat[order[1:]] = hashes[1:] == hashes[:-1]
    return is_repeat
