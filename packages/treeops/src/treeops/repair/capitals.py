"""The capital of the first word. A name keeps its own spelling wherever it stands."""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise

from treeops.english import names
from treeops.output_words import OutputWord

_ORDINARY_WORD = re.compile(r"[^\W\d_]+(?:[-'’ ]\w*)*")
_FUNCTION_WORDS = {"advmod", "aux", "case", "cc", "cop", "det", "discourse", "expl", "mark", "neg"}
_PRONOUNS = re.compile("you|he|she|it|we|they|my|your|his|her|its|our|their|th(is|at|ese|ose)")


def note(source: Sequence[OutputWord]) -> None:
    if first := _first_word(source):
        initial, rest = first.source_spelling[0], first.source_spelling[1:]
        is_capitalized = initial.isupper() and rest == rest.lower()
        first.has_sentence_capital = is_capitalized and not _is_name(first, source)


def lower_former_first(words: Sequence[OutputWord]) -> None:
    first = _first_word(words)
    for before, word in pairwise(words):
        # A quotation that moves takes its capital along.
        is_quoted = word.previous is before
        if word.has_sentence_capital and word is not first and not is_quoted:
            _recase(word, str.lower)


def raise_first(words: Sequence[OutputWord], source: Sequence[OutputWord]) -> None:
    first, former = _first_word(words), _first_word(source)
    if first is None or former is None or not _starts_like_a_sentence(former):
        return
    if first is former and not first.is_respelt:
        return
    # What an operation puts into brackets, and the relation that it names, are no prose.
    is_label = first.id is None and any(first.form == word.relation for word in source)
    is_bracketed = first is not words[0] and words[0].id is None
    is_ordinary = first.form.islower() and _ORDINARY_WORD.fullmatch(first.form)
    if is_ordinary and first.upos != "PROPN" and not (is_label or is_bracketed):
        _recase(first, str.title)


def _first_word(words: Sequence[OutputWord]) -> OutputWord | None:
    return next((word for word in words if any(map(str.isalnum, word.form))), None)


def _starts_like_a_sentence(first: OutputWord) -> bool:
    """Text in lower case stays so, and so does text in a script without capitals."""
    form = first.source_spelling
    return not form.islower() and (form.lower() != form or not form[0].isalpha())


def _is_name(first: OutputWord, words: Sequence[OutputWord]) -> bool:
    """Whether it would have its capital in the middle of a sentence too."""
    if first.upos == "PROPN" or (first.form == "I" and first.lemma in "Ii" and first.upos != "DET"):
        return True
    if _is_english_name(first):
        return True
    if first.lemma.islower() or _PRONOUNS.fullmatch(first.form.lower()):
        return False
    if any(word.lemma.lower() != word.form.lower() for word in words):
        return True  # The tree has lemmas, and this one has a capital.
    if first.upos == "NOUN":  # German
        return any(w.upos == "NOUN" and w is not first and w.form[0].isupper() for w in words)
    return first.upos == "_" and first.main_relation not in _FUNCTION_WORDS


def _is_english_name(first: OutputWord) -> bool:
    """Parsers give `Korean` and the `New` of `New York` a lemma in lower case."""
    if "Gender=" in first.features:  # Other languages write `hindi` and `latin` in lower case.
        return False
    head = first.head
    modifies_a_name = head is not None and head.upos == "PROPN" and head.form[0].isupper()
    if modifies_a_name and (first.relation == "compound" or names.can_start_a_name(first.form)):
        return True
    return names.is_proper(first.form, first.lemma, first.upos)


def _recase(word: OutputWord, change: Callable[[str], str]) -> None:
    word.form = change(word.form[0]) + word.form[1:]
    if (token := word.token) and token.form and not word.place_in_token:
        token.form = change(token.form[0]) + token.form[1:]
        token.parts = (change(token.parts[0][0]) + token.parts[0][1:], *token.parts[1:])
