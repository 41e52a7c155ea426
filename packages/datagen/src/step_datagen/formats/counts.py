"""What a job kept and what it skipped."""

import math
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

from msgspec import Struct

BAD_LINE, BAD_SENTENCE = "document: bad line", "sentence: bad line"
NO_FORMS = "sentence: every form is _"
NOT_ENGLISH = "words in text that does not look like English"
UNKNOWN_TOKENS = "unknown tokens in the "
LENGTH_BANDS = (1, 11, 21, 31, 41, 61)


class Counts(Struct):
    """`documents`, `sentences`, `words` and `instances` are those that were kept."""

    documents: int = 0
    sentences: int = 0
    words: int = 0
    instances: int = 0
    skipped: dict[str, int] = {}
    """Reason to count. A reason starts with what it counts, as in `sentence: ...`."""
    noted: dict[str, int] = {}
    """What was kept but altered, such as characters that the tokenizer lacks."""
    relations: dict[str, int] = {}
    """How many of the words have each relation."""
    tried_by_length: dict[int, int] = {}
    """Instances before the length limits, by the first word count of their sentence's band."""
    lost_by_length: dict[int, int] = {}
    """Those of them that fell to the limits."""

    def skip(self, reason: str, count: int = 1) -> None:
        if count:
            self.skipped[reason] = self.skipped.get(reason, 0) + count

    def note(self, what: str, count: int = 1) -> None:
        if count:
            self.noted[what] = self.noted.get(what, 0) + count


def add_by_length(counts: dict[int, int], lengths: Any, times: int = 1) -> None:
    """Count an array of sentence lengths, each `times` over, in the bands of `LENGTH_BANDS`."""
    for first, last in pairwise([*LENGTH_BANDS, math.inf]):
        if found := int(((first <= lengths) & (lengths < last)).sum()):
            counts[int(first)] = counts.get(int(first), 0) + times * found


def losses_by_length(counts: Counts) -> dict[str, tuple[int, int]]:
    """For each band of sentence lengths, the instances lost to the limits and all instances."""
    names = [f"{first} to {end - 1} words" for first, end in pairwise(LENGTH_BANDS)]
    names.append(f"{LENGTH_BANDS[-1]} words or more")
    return {
        name: (counts.lost_by_length.get(first, 0), counts.tried_by_length[first])
        for first, name in zip(LENGTH_BANDS, names, strict=True)
        if first in counts.tried_by_length
    }


def total(parts: Iterable[Counts]) -> Counts:
    sums: dict[str, Any] = {}
    for part in parts:
        for field in Counts.__struct_fields__:
            value = getattr(part, field)
            if isinstance(value, dict):
                sums.setdefault(field, Counter()).update(value)
            else:
                sums[field] = sums.get(field, 0) + value
    for field, value in sums.items():
        if isinstance(value, dict):
            sums[field] = dict(sorted(value.items()))
    return Counts(**sums)
