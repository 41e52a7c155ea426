"""What a target does to each token of its source, as tags that an encoder can learn.

They resemble those of text-editing models (Malmi et al., 2019), but only serve as a second loss.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from enum import Enum, auto
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from step_trainer.data.alignment import align
from step_trainer.data.examples import EncodedExample

_LEAST_COUNT = 4
_MOST_TAGS = 64
_MOST_REMEMBERED = 10_000
_LEAST_COPIED_SHARE = 1 / 3
_MOST_TOKENS_TO_LEARN_FROM = 100_000


class Edit(Enum):
    DELETED = auto()
    INSERTED_BEFORE = auto()
    INSERTED_AFTER = auto()
    JUMPED_TO = auto()
    JUMPED_BACK_TO = auto()
    JUMPED_FROM = auto()


Tag = tuple[Edit, int | None]
"""An edit, with the token that it inserts."""


class EditTags:
    """The commonest tags of some examples. Tags that always come together count as one.

    There are none if the targets copy little of their sources, and so are no edits of them.
    """

    def __init__(self, examples: Sequence[EncodedExample]) -> None:
        size = sum(len(example.source_ids) for example in examples)
        sample = examples[:: 1 + size // _MOST_TOKENS_TO_LEARN_FROM]
        self.shares = _shares([tags for example in sample for tags in tag_source(example)])
        """Of the source tokens, that have each tag."""
        self._columns = {tag: column for column, tag in enumerate(self.shares)}
        # Every epoch asks for the same examples, and aligning is slow.
        self._table_of = lru_cache(_MOST_REMEMBERED)(self._one_table)

    @property
    def entropy(self) -> float:
        """The loss on a token of a tagger that knows only the shares."""
        return -sum(p * math.log(p) + (1 - p) * math.log(1 - p) for p in self.shares.values())

    def table(self, examples: Sequence[EncodedExample]) -> NDArray[np.float32]:
        """[the examples' source tokens end to end, tags]: 1 where a token has a tag."""
        tables = [self._table_of(tuple(e.source_ids), tuple(e.target_ids)) for e in examples]
        return np.concatenate(tables, dtype=np.float32)

    def _one_table(self, source: tuple[int, ...], target: tuple[int, ...]) -> NDArray[np.bool_]:
        table = np.zeros((len(source), len(self._columns)), bool)
        for row, tags in zip(table, tag_source(EncodedExample((), source, target)), strict=True):
            row[[self._columns[tag] for tag in tags if tag in self._columns]] = True
        return table


def _shares(tagged: Sequence[list[Tag]]) -> dict[Tag, float]:
    """The tags that are worth learning, given those of each token."""
    positions: defaultdict[Tag, list[int]] = defaultdict(list)
    for position, tags in enumerate(tagged):
        for tag in tags:
            positions[tag].append(position)
    deleted = len(positions.get((Edit.DELETED, None), ()))
    if deleted > (1 - _LEAST_COPIED_SHARE) * len(tagged):
        return {}
    distinct = {tuple(found): tag for tag, found in positions.items()}
    counts = Counter({tag: len(found) for found, tag in distinct.items()})
    usable = [(tag, n) for tag, n in counts.most_common() if _LEAST_COUNT <= n < len(tagged)]
    return {tag: count / len(tagged) for tag, count in usable[:_MOST_TAGS]}


def tag_source(example: EncodedExample) -> list[list[Tag]]:
    """Each source token's tags. A token that is copied between its own neighbours has none."""
    origins = align(example.source_ids, example.target_ids)
    tags: list[list[Tag]] = [[(Edit.DELETED, None)] for _ in example.source_ids]
    previous = -1
    inserted: list[int] = []
    for token, origin in zip(example.target_ids, origins, strict=True):
        if origin is None:
            inserted.append(token)
            continue
        tokens = list(dict.fromkeys(inserted))
        jumps = origin != previous + 1
        tags[origin] = [(Edit.INSERTED_BEFORE, token) for token in tokens]
        if jumps:
            tags[origin].append((Edit.JUMPED_TO, None))
        if origin < previous:
            tags[origin].append((Edit.JUMPED_BACK_TO, None))
        if previous >= 0:
            tags[previous] += [(Edit.INSERTED_AFTER, token) for token in tokens]
            if jumps:
                tags[previous].append((Edit.JUMPED_FROM, None))
        previous = origin
        inserted = []
    return tags
