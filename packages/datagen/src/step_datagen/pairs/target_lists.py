"""A target that is a list is several references. This tells when it may be one answer in parts."""

import re
from collections.abc import Sequence

from step_datagen.pairs.entries import Entry
from step_datagen.pairs.tables import Unreadable

_TOKEN = re.compile(r"\w+|\S")
_MANY_ROWS = 10
_USES_OF_A_LABEL = 4


def require_references(entries: Sequence[Entry]) -> None:
    """Refuse lists of tags, labels or tokens, of which any one would count as a right output."""
    listed = [entry for entry in entries if len(entry.references) > 1]
    suspects = listed if _come_from_few_labels(listed) else list(filter(_is_in_parts, listed))
    if suspects and len(suspects) >= len(listed) / 2:
        first = suspects[0]
        raise Unreadable(
            first.place,
            "the target is a list that looks like tags or tokens, and each of them would count as "
            "a right output on its own. Join them into one text, as in "
            f'"{" ".join(first.references[:6])}". If each is a whole answer, give it a row of its '
            "own, with the same source.",
        )


def _is_in_parts(entry: Entry) -> bool:
    items = entry.references
    if "".join("".join(items).split()) == "".join(entry.source.split()):
        return True
    if any(" " in item for item in items):
        return False
    words = entry.source.split()
    has_one_for_each_word = len(items) in (len(words), len(_TOKEN.findall(entry.source)))
    distinct = len({item.lower() for item in items})
    if all(item.isupper() for item in items):
        return distinct > 1 or has_one_for_each_word or items[0] == "O"
    if len(items) < 3:
        return False
    are_symbols = all(len(item) <= 2 for item in items)
    return has_one_for_each_word or (distinct >= 3 and (len(words) > 1 or are_symbols))


def _come_from_few_labels(entries: Sequence[Entry]) -> bool:
    """Whether a few items come back in ever new combinations, as labels do and synonyms do not."""
    combinations = {frozenset(entry.references) for entry in entries}
    uses = sum(map(len, combinations))
    labels = set[str]().union(*combinations)
    return len(combinations) >= _MANY_ROWS and uses >= _USES_OF_A_LABEL * len(labels)
