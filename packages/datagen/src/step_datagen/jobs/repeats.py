"""`--deduplicate`: finding the sentences whose words an earlier sentence has.

One round hashes the sentences and sorts the hashes into buckets, and a second looks for repeats in
each bucket. No worker holds more than about `_AT_ONCE` hashes, whatever the corpus.
"""

from collections.abc import Sequence
from functools import partial
from hashlib import blake2b

import numpy as np
from msgspec.structs import replace

from step_datagen.console.progress import with_progress
from step_datagen.corpus.units import TreeUnit
from step_datagen.forest.ragged import Array
from step_datagen.jobs.workers import Workers
from step_datagen.storage.folder import Folder

_AT_ONCE = 500_000
# With 128 bits, two of a billion sentences share a hash with a chance of 1e-21.
_ENTRY = np.dtype([("high", "<u8"), ("low", "<u8"), ("sentence", "<i8")])
_FOLDER = "repeats"


def mark_repeats(units: Sequence[TreeUnit], workers: Workers, work: Folder) -> list[TreeUnit]:
    """The units with their `repeats`. `work` is a folder that all workers can write to."""
    groups: dict[int, list[TreeUnit]] = {}
    for unit in units:
        groups.setdefault(unit.first_sentence // _AT_ONCE, []).append(unit)
    folder, count = work / _FOLDER, len(groups)
    hashed = workers.map(partial(_hash, folder, count), list(enumerate(groups.values())))
    for _ in with_progress(hashed, "hash", "part", count):
        pass
    is_repeat = {
        unit.first_sentence: np.zeros(-(-unit.shard.count // 8), np.uint8) for unit in units
    }
    firsts = np.array(list(is_repeat))
    searched = workers.map(partial(_repeats_in, folder, count), range(count))
    for _, sentences in with_progress(searched, "compare", "part", count):
        homes = firsts[firsts.searchsorted(sentences, side="right") - 1]
        for first, place in zip(homes.tolist(), (sentences - homes).tolist(), strict=True):
            is_repeat[first][place // 8] |= 128 >> place % 8
    work.remove(_FOLDER)
    return [replace(unit, repeats=is_repeat[unit.first_sentence].tobytes()) for unit in units]


def _hash(folder: Folder, buckets: int, numbered: tuple[int, list[TreeUnit]]) -> None:
    group, units = numbered
    data = bytearray()
    for unit in units:
        forest = unit.read()
        for number, words in enumerate(forest.texts(forest.forms), unit.first_sentence):
            data += blake2b("\t".join(words).encode(), digest_size=16).digest()
            data += number.to_bytes(8, "little")
    entries = np.frombuffer(data, _ENTRY)
    # A sentence that floods the corpus must not flood its bucket.
    is_local_repeat = _is_repeat(entries)
    folder.write(f"{group}-repeats", entries["sentence"][is_local_repeat].tobytes())
    entries = entries[~is_local_repeat]
    homes = entries["low"] % buckets
    for bucket in range(buckets):
        folder.write(f"{bucket}/{group}", entries[homes == bucket].tobytes())


def _repeats_in(folder: Folder, groups: int, bucket: int) -> Array:
    """The repeats within a bucket, and those that hashing found in the group of that number."""
    parts = folder.read_all(f"{bucket}/{group}" for group in range(groups))
    entries = np.frombuffer(b"".join(parts), _ENTRY)
    local = np.frombuffer(folder.read(f"{bucket}-repeats"), "<i8")
    return np.concatenate([entries["sentence"][_is_repeat(entries)], local])


def _is_repeat(entries: Array) -> Array:
    """For entries in the order of their sentences."""
    order = np.lexsort([entries["high"], entries["low"]])
    hashes, is_repeat = entries[["high", "low"]][order], np.zeros(len(entries), bool)
    is_repeat[order[1:]] = hashes[1:] == hashes[:-1]
    return is_repeat
