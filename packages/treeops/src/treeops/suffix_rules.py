"""The form of an unseen lemma, by analogy with the lemmas that end as it does."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import takewhile
from typing import NamedTuple
from unicodedata import normalize

_LONGEST_SUFFIX = 6
# An irregular rule spreads only over a suffix this long: from `take` to `retake`, but not from
# `know` to `snow`.
_LONG_SUFFIX = 4


class _Rule(NamedTuple):
    """It replaces a lemma's ending, such as `y`, with the form's, such as `ies`."""

    old: str
    new: str
    doubles: bool = False
    """Whether the last letter is repeated first, as in `stopped`."""


class SuffixRules:
    def __init__(self, forms: Mapping[str, str]) -> None:
        rules = {lemma.lower(): _rule(lemma.lower(), form.lower()) for lemma, form in forms.items()}
        regular = _regular(rules)
        self._votes = defaultdict[tuple[str, str], Counter[_Rule]](Counter)
        for lemma, rule in rules.items():
            for shape, suffix in _contexts(lemma) if rule.old != lemma else ():
                if rule in regular or len(suffix) >= _LONG_SUFFIX:
                    self._votes[shape, suffix][rule] += 1

    def apply(self, lemma: str) -> str:
        """Each context moves the verdict of the wider ones towards its own, by its evidence."""
        scores: dict[_Rule, float] = {}
        lower = lemma.lower()
        for shape, suffix in _contexts(lower):
            counts = self._votes.get((shape, suffix), Counter[_Rule]())
            votes = {rule: count for rule, count in counts.items() if lower.endswith(rule.old)}
            total = sum(votes.values())
            # A shape without a suffix is no narrower than the last letters, so it gets half a say.
            weight = 0.5 if shape and not suffix and total else total / (total + 1.5)
            scores = {
                rule: (1 - weight) * scores.get(rule, 0)
                + weight * votes.get(rule, 0) / (total or 1)
                for rule in [*scores, *votes]
            }
        old, new, doubles = max(scores, key=scores.__getitem__, default=_Rule("", ""))
        return lemma[: len(lemma) - len(old)] + lemma[-1:] * doubles + new


def _rule(lemma: str, form: str) -> _Rule:
    stem = len(list(takewhile(bool, map(str.__eq__, lemma, form))))
    old, new = lemma[stem:], form[stem:]
    if not old and len(new) > 1 and new[0] == lemma[-1]:
        return _Rule("", new[1:], doubles=True)
    return _Rule(old, new)


def _regular(rules: Mapping[str, _Rule]) -> set[_Rule]:
    """The rules of one lemma in thirty, and those of most of the many with one short suffix."""
    regular = {rule for rule, count in Counter(rules.values()).items() if 30 * count >= len(rules)}
    for length, share in (1, 0.55), (2, 0.75):
        totals = Counter(lemma[-length:] for lemma in rules)
        counts = Counter((lemma[-length:], rule) for lemma, rule in rules.items())
        regular |= {rule for (end, rule), n in counts.items() if n >= max(8, share * totals[end])}
    return regular


def _contexts(lemma: str) -> list[tuple[str, str]]:
    """Shapes and suffixes, from wide to narrow.

    The shape has the last three letters as vowels and consonants, and marks a single syllable.
    """
    sounds = "".join("V" if normalize("NFD", letter)[0] in "aeiou" else "C" for letter in lemma)
    shape = sounds[-3:] + "1" * (len(re.findall("V+", sounds)) == 1)
    lengths = range(1, min(len(lemma), _LONGEST_SUFFIX) + 1)
    suffixes = [(shape if n < _LONG_SUFFIX else "", lemma[-n:]) for n in lengths]
    of_any_consonant = [(shape, "")] * sounds.endswith("C")
    return [("", ""), ("", lemma[-1:]), ("", lemma[-2:]), *of_any_consonant, *suffixes]
