"""Keeping the main objective's held-out sentences out of what denoising trains on.

The two kinds of data cut a text in different places, and may come from different files. So this
compares the texts themselves, without their spaces.
"""

import logging
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, cycle
from typing import Any

import numpy as np
from numpy.typing import NDArray

from step_datagen import Instance, Instances, StepError, TextEncoder
from step_datagen.console import with_progress
from step_datagen.storage import ShuffledShards, cached
from step_trainer.data.pretraining_data import HeldOut
from step_trainer.data.sources import BatchSource, StoredSource

_SEARCH_VERSION = 1
"""Raise it when the search would give another result, so that none is taken from the cache."""

# In bytes. A shorter sentence could be part of any text, so it counts only where it stands alone.
_LEAST_TO_FIND_ANYWHERE = 8
# A passage of a sentence counts too, since a treebank spells some words otherwise than the text.
_PASSAGE = 32
_SENTENCE = re.compile(rb"[^.!?]+[.!?]*")

_HASH_BITS = 24
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

log = logging.getLogger(__name__)


def denoising_source(
    data: Instances, held_out: HeldOut, tokenizer: TextEncoder, batch_size: int, seed: Sequence[int]
) -> BatchSource:
    """The training split, in which other instances stand in for those with held-out text."""
    key = _SEARCH_VERSION, data.fingerprint, held_out.fingerprint
    left_out = cached("denoising", key, list[list[int]], lambda: _search(data, held_out, tokenizer))
    counts = [
        count if count > len(positions) else 0
        for count, positions in zip(data.shard_counts("train"), left_out, strict=True)
    ]
    if not any(counts):
        raise StepError(
            "every instance of --denoise has text of a held-out sentence. Generate it from other "
            "text, or from the trees and with the same --held-out."
        )
    if total := sum(map(len, left_out)):
        log.info(
            f"denoising leaves out {total:,} of {data.count('train'):,} instances, "
            "which have text of held-out sentences"
        )

    def read_shard(index: int) -> Sequence[Instance]:
        return _WithStandIns(data.read_shard(index, "train"), left_out[index])

    order = ShuffledShards(counts, read_shard, batch_size, seed)
    return StoredSource(order, (data.longest_source, data.longest_target), data.fingerprint)


class _WithStandIns(Sequence[Instance]):
    """A shard of its old length, so that all other instances keep their steps."""

    def __init__(self, shard: Sequence[Instance], left_out: Sequence[int]) -> None:
        self._shard = shard
        kept = sorted(set(range(len(shard))).difference(left_out))
        self._stand_ins = dict(zip(left_out, cycle(kept), strict=False))

    def __len__(self) -> int:
        return len(self._shard)

    def __getitem__(self, index: Any) -> Any:
        return self._shard[self._stand_ins.get(index, index)]


def _search(data: Instances, held_out: HeldOut, tokenizer: TextEncoder) -> list[list[int]]:
    """For each shard, the positions of the training instances that have held-out text."""
    finder = SentenceFinder(_text(ids, tokenizer) for ids in held_out.read())
    sentinels = set(tokenizer.sentinel_ids)
    shards = range(len(data.shard_counts()))
    found = []
    for index in with_progress(shards, "check denoising", "shard", len(shards)):
        originals = (_uncorrupted(each, sentinels) for each in data.read_shard(index, "train"))
        found.append(finder.pieces_with_any([_text(ids, tokenizer) for ids in originals]))
    return found


def _uncorrupted(instance: Instance, sentinels: set[int]) -> Sequence[int]:
    """The tokens of its text. Without sentinels, the target has them all."""
    source = instance.source_ids[:-1]
    target = instance.target_ids[:-1]
    if target[0] not in sentinels:
        return target
    starts = [position for position, token in enumerate(target) if token in sentinels]
    for start, end in zip(starts, [*starts[1:], len(target)], strict=True):
        place = source.index(target[start])
        source[place : place + 1] = target[start + 1 : end]
    return source


def _text(ids: Sequence[int], tokenizer: TextEncoder) -> bytes:
    # How many unknown tokens a run of characters gives depends on the spaces in it.
    return tokenizer.decode(ids).replace(" ", "").replace("<unk>", "").encode()


class SentenceFinder:
    """Finds any of many sentences, in time that grows with the text and not with their number."""

    def __init__(self, sentences: Iterable[bytes]) -> None:
        distinct = set(filter(None, sentences))
        self._tiny = {each for each in distinct if len(each) < _LEAST_TO_FIND_ANYWHERE}
        short = {each for each in distinct - self._tiny if len(each) < _PASSAGE}
        long = {each for each in distinct if len(each) >= _PASSAGE}
        passages = {
            each[start : start + _PASSAGE]
            for each in long
            for start in range(0, len(each) - _PASSAGE + 1, _PASSAGE)
        }
        self._indexes = _Index(short, _LEAST_TO_FIND_ANYWHERE), _Index(long | passages, _PASSAGE)

    def pieces_with_any(self, pieces: Sequence[bytes]) -> list[int]:
        """The pieces are searched end to end, since a sentence may be cut between two."""
        text = b"".join(pieces)
        ends = list(accumulate(map(len, pieces)))
        found = {
            number
            for number, piece in enumerate(pieces)
            if piece in self._tiny or not self._tiny.isdisjoint(_SENTENCE.findall(piece))
        }
        for index in self._indexes:
            for start, end in index.spans_in(text):
                found.update(range(bisect_right(ends, start), bisect_left(ends, end) + 1))
        return sorted(found)


class _Index:
    """Strings by their first `width` bytes. A table of hashes rules out nearly every position."""

    def __init__(self, strings: set[bytes], width: int) -> None:
        self._width = width
        self._by_start: dict[bytes, list[bytes]] = defaultdict(list)
        for string in strings:
            self._by_start[string[:width]].append(string)
        self._may_start = np.zeros(1 << _HASH_BITS, bool)
        self._may_start[self._hashes(b"".join(self._by_start))[::width]] = True

    def spans_in(self, text: bytes) -> Iterator[tuple[int, int]]:
        for start in np.flatnonzero(self._may_start[self._hashes(text)]).tolist():
            for string in self._by_start.get(text[start : start + self._width], ()):
                if text.startswith(string, start):
                    yield start, start + len(string)

    def _hashes(self, text: bytes) -> NDArray[np.uint64]:
        """Of the `width` bytes from each position on."""
        hashes = np.zeros(max(0, len(text) - self._width + 1), np.uint64)
        if len(hashes) == 0:
            return hashes
        for offset in range(0, self._width, 8):
            eight_bytes = np.ndarray(len(hashes), "<u8", text, offset, strides=(1,))
            hashes = (hashes + eight_bytes) * _MULTIPLIER
        return hashes >> np.uint64(64 - _HASH_BITS)
