"""Marks for an output that does to its source what no training target did, however probable it is.

The model's card has only the kinds of change, and how many of the pairs made each.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from step_datagen import same_text
from step_trainer.decoding.answers import Mark
from step_trainer.formats.model_card import ModelCard

_FEWEST_PAIRS = 10
"""Of fewer pairs, it says little that they never do something."""
_LONGEST_REPEAT = 3
_LONG_WORD = 5

_WORD = re.compile(r"\w+")
_BRACKETS = (("(", ")"), ("[", "]"), ("{", "}"))


class _Text:
    def __init__(self, text: str) -> None:
        self.text = text
        self.words: list[str] = _WORD.findall(text)
        self.folded = [word.casefold() for word in self.words]


class _Kind(NamedTuple):
    reason: str
    """`{}` stands for what `find` returns."""
    find: Callable[[_Text, _Text], str | None]
    """Takes the source and the output. Returns None if the output does not make this change."""


def count_changes(pairs: Sequence[tuple[str, str]]) -> dict[str, int]:
    """For each kind of change, the number of targets that make it."""
    if len(pairs) < _FEWEST_PAIRS:
        return {}
    counts = dict.fromkeys(_KINDS, 0)
    for source, target in pairs:
        for mark in _changes(source, target, _KINDS):
            counts[mark.kind] += 1
    return counts


def marks_of(card: ModelCard, source: str, output: str) -> tuple[Mark, ...]:
    """A kind that the card has no count of marks nothing."""
    unseen = [kind for kind in _KINDS if card.target_changes.get(kind) == 0]
    return _changes(source, output, unseen) if unseen else ()


def _changes(source: str, output: str, kinds: Iterable[str]) -> tuple[Mark, ...]:
    texts = _Text(source), _Text(output)
    found = {kind: _KINDS[kind].find(*texts) for kind in kinds}
    return tuple(
        Mark(kind, f"{_KINDS[kind].reason.format(what)}, which no training target does")
        for kind, what in found.items()
        if what is not None
    )


def _unchanged(source: _Text, output: _Text) -> str | None:
    return "" if same_text(source.text, output.text) else None


def _new_name(source: _Text, output: _Text) -> str | None:
    names = (word for word in output.words[1:] if word[0].isupper() and len(word) > 1)
    known = set(source.folded)
    return next((name for name in names if name.casefold() not in known), None)


def _lost_word(source: _Text, output: _Text) -> str | None:
    """Short words are mostly grammar, and a new word with the same initial may be an inflection."""
    kept = set(output.folded)
    new_initials = {word[0] for word in kept.difference(source.folded)}
    for word, folded in zip(source.words, source.folded, strict=True):
        if len(word) >= _LONG_WORD and folded not in kept and folded[0] not in new_initials:
            return word
    return None


def _new_word(source: _Text, output: _Text) -> str | None:
    return _lost_word(output, source)


def _repeat(source: _Text, output: _Text) -> str | None:
    return next(iter(_repeats(output.folded) - _repeats(source.folded)), None)


def _repeats(words: Sequence[str]) -> Counter[str]:
    """The words and short phrases that stand twice in a row."""
    return Counter(
        " ".join(words[start : start + length])
        for length in range(1, _LONGEST_REPEAT + 1)
        for start in range(len(words) - length)
        if words[start : start + length] == words[start + length : start + 2 * length]
    )


def _unpaired_bracket(source: _Text, output: _Text) -> str | None:
    for opening, closing in _BRACKETS:
        before, after = (t.text.count(opening) - t.text.count(closing) for t in (source, output))
        if after not in (0, before):
            return opening if after > 0 else closing
    return None


_KINDS = {
    "unchanged": _Kind("it leaves the source unchanged", _unchanged),
    "new_name": _Kind("it brings the capitalised word '{}'", _new_name),
    "lost_word": _Kind("it loses the word '{}'", _lost_word),
    "new_word": _Kind("it brings the new word '{}'", _new_word),
    "repeat": _Kind("it repeats '{}'", _repeat),
    "unpaired_bracket": _Kind("it leaves the bracket '{}' unpaired", _unpaired_bracket),
}
