"""The form of an English noun, verb, adjective or adverb that a Penn tag names."""

import re
from collections.abc import Callable
from functools import lru_cache

from treeops.casing import cased_like
from treeops.english import adjectives, nouns, verbs
from treeops.english.pronunciation import is_acronym
from treeops.tagsets import word_set

RULES: dict[str, Callable[[str], str]] = {
    "NN": nouns.singular,
    "NNS": nouns.plural,
    "NNP": str,
    "NNPS": nouns.plural_of_name,
    "VB": str,
    "VBP": str,
    "VBZ": verbs.third_person,
    "VBD": verbs.past,
    "VBN": verbs.past_participle,
    "VBG": verbs.gerund,
    "JJ": str,
    "JJR": adjectives.comparative,
    "JJS": adjectives.superlative,
    "RBR": adjectives.comparative,
    "RBS": adjectives.superlative,
}
_SEPARATOR = re.compile("(?<=.)([- ])(?=.)")
_PARTICLES = word_set("about around away back by down in off on out over through up")


@lru_cache(maxsize=1 << 15)
def form_of(lemma: str, tag: str) -> str:
    """It has the lemma's capitals. `be` is not among the verbs."""
    if tag.startswith("VB") and lemma.lower() in verbs.MODALS:
        return lemma
    pieces = _SEPARATOR.split(lemma)
    parts = [part.lower() for part in pieces[::2]]
    place = 2 * _inflecting_part(parts, tag)
    pieces[place] = _form_of_word(pieces[place], tag)
    return "".join(pieces)


def _inflecting_part(parts: list[str], tag: str) -> int:
    if tag.startswith("NN"):
        return nouns.head_of_compound(parts)
    is_phrasal = tag.startswith("VB") and parts[-1] in _PARTICLES
    is_graded_first = tag.startswith("JJ") and parts[0] in ("well", "good", "bad", "high", "low")
    return 0 if is_phrasal or is_graded_first else len(parts) - 1


def _form_of_word(word: str, tag: str) -> str:
    if not any(map(str.isalnum, word)):
        return word
    if tag in ("NNS", "NNPS") and word.endswith(".") and word[:-1].isalpha():  # Drs.
        return word if word.endswith("s.") else word[:-1] + "s."
    if tag in ("NNS", "NNPS") and _is_symbol(word):
        return word if word.endswith("s") else word + ("es" if word[-1] in "SX" else "s")
    return cased_like(word, RULES[tag](word.lower()))


def _is_symbol(word: str) -> bool:
    """A number, a letter or an abbreviation, which no rule of spelling changes."""
    if len(word) == 1 or not word[-2:].isalpha():
        return True
    return word[-1].isupper() and (not word.isupper() or is_acronym(word))
