"""What a job kept and what it skipped."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

BAD_LINE, BAD_SENTENCE = "document: bad line", "sentence: bad line"
NO_FORMS = "sentence: every form is _"
NOT_ENGLISH = "words in text that does not look like English"
UNKNOWN_TOKENS = "unknown tokens in the "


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

    def skip(self, reason: str, count: int = 1) -> None:
        if count:
            self.skipped[reason] = self.skipped.get(reason, 0) + count

    def note(self, what: str, count: int = 1) -> None:
        if count:
            self.noted[what] = self.noted.get(what, 0) + count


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
