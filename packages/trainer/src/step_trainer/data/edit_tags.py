"""What a target does to each token of its source, as tags that an encoder can learn.

They resemble those of text-editing models (Malmi et al., 2019), but only serve as a second loss.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from difflib import SequenceMatcher
from enum import Enum, auto

import numpy as np
from numpy.typing import NDArray

from step_datagen import EncodedExample

_ALIGNMENT_PASSES = 3
_LEAST_COUNT, _MOST_TAGS = 4, 64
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
        tagged = [tags for example in sample for tags in tag_source(example)]
        positions: defaultdict[Tag, list[int]] = defaultdict(list)
        for position, tags in enumerate(tagged):
            for tag in tags:
                positions[tag].append(position)
        if len(positions.get((Edit.DELETED, None), ())) > (1 - _LEAST_COPIED_SHARE) * len(tagged):
            positions.clear()
        distinct = {tuple(found): tag for tag, found in positions.items()}
        counts = Counter({tag: len(found) for found, tag in distinct.items()})
        usable = [(tag, n) for tag, n in counts.most_common() if _LEAST_COUNT <= n < len(tagged)]
        self.shares = {tag: count / len(tagged) for tag, count in usable[:_MOST_TAGS]}
        """Of the source tokens, that have each tag."""
        self._columns = {tag: column for column, tag in enumerate(self.shares)}

    @property
    def entropy(self) -> float:
        """The loss on a token of a tagger that knows only the shares."""
        return -sum(p * math.log(p) + (1 - p) * math.log(1 - p) for p in self.shares.values())

    def table(self, examples: Sequence[EncodedExample]) -> NDArray[np.float32]:
        """[the examples' source tokens end to end, tags]: 1 where a token has a tag."""
        tagged = [tags for example in examples for tags in tag_source(example)]
        table = np.zeros((len(tagged), len(self._columns)), np.float32)
        for row, tags in zip(table, tagged, strict=True):
            row[[self._columns[tag] for tag in tags if tag in self._columns]] = 1
        return table


def tag_source(example: EncodedExample) -> list[list[Tag]]:
    """Each source token's tags. A token that is copied between its own neighbours has none."""
    origins = align(example.source_ids, example.target_ids)
    tags: list[list[Tag]] = [[(Edit.DELETED, None)] for _ in example.source_ids]
    previous, inserted = -1, []
    for token, origin in zip(example.target_ids, origins, strict=True):
        if origin is None:
            inserted.append(token)
            continue
        tokens, jumps = list(dict.fromkeys(inserted)), origin != previous + 1
        tags[origin] = [(Edit.INSERTED_BEFORE, token) for token in tokens]
        if jumps:
            tags[origin].append((Edit.JUMPED_TO, None))
        if origin < previous:
            tags[origin].append((Edit.JUMPED_BACK_TO, None))
        if previous >= 0:
            tags[previous] += [(Edit.INSERTED_AFTER, token) for token in tokens]
            if jumps:
                tags[previous].append((Edit.JUMPED_FROM, None))
        previous, inserted = origin, []
    return tags


def align(source: Sequence[int], target: Sequence[int]) -> list[int | None]:
    """Each target token's position in the source. No position is copied twice.

    One pass finds what keeps its order, so the later ones find what has moved.
    """
    origins: list[int | None] = [None] * len(target)
    for _ in range(_ALIGNMENT_PASSES):
        uncopied = sorted(set(range(len(source))).difference(origins))
        unexplained = [position for position, origin in enumerate(origins) if origin is None]
        rest = [source[n] for n in uncopied], [target[n] for n in unexplained]
        for start, place, size in SequenceMatcher(None, *rest).get_matching_blocks():
            for offset in range(size):
                origins[unexplained[place + offset]] = uncopied[start + offset]
    return origins
