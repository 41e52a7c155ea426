"""English `a` or `an`, by the sound that follows."""

import re
from collections.abc import Sequence
from unicodedata import normalize

from treeops.output_words import OutputWord
from treeops.spacing import leaning

_VOWEL_SOUND = re.compile(
    r"""(?!e[uw]|onc?e\b|one(?:ness|s|self|time)|oui|uk[reu]|u[bfrstv][aeiou]|ugand|unanim|unary
           |uni(?![mn]|de|gn|ro|ss))[aeiou]
        |hour|honest|hono|heir|hors\b|x(?![aeiouy])|mp[34g]|nth""",
    re.VERBOSE,
)
_NUMBER_WITH_VOWEL = re.compile(r"8|1[18](?:\d\d|(?:\d{3})*)(?!\d)")
_LETTERS_WITH_VOWEL = "aefhilmnorsx"
_SYLLABLES = re.compile(r"(?:[^aeiouy]|[fs]l|fr|s[chkmnptw]r?)[aeiouy].{2,}")
_ENGLISH = {"the", "and", "of", "with", "that", "this", "it", "you", "she", "they", "not"}


def choose(words: Sequence[OutputWord], source: Sequence[OutputWord]) -> None:
    is_english = any(w.form.lower() in _ENGLISH or w.xpos.startswith("VB") for w in source)
    for position, word in enumerate(words):
        # An operation's `a` has no tags, and might be Spanish.
        if word.form.lower() in ("a", "an") and (_is_article(word) if word.id else is_english):
            following = words[position + 1 : position + 4]
            if (after := _new_next_word(word, following)) is not None:
                is_shouted = word.form.isupper() and after.isupper() and len(word.form) > 1
                word.form = word.form[0] + ("N" if is_shouted else "n") * takes_an(after)


def takes_an(form: str) -> bool:
    """Whether it is spoken with a vowel first, as far as its spelling shows.

    >>> [takes_an(form) for form in ("apple", "hour", "FBI", "80", "user", "NASA", "one-off")]
    [True, True, True, True, False, False, False]
    """
    if form[0].isdigit():
        return bool(_NUMBER_WITH_VOWEL.match(form))
    first = re.split(r"[\W\d_]", normalize("NFKD", form))[0]
    lower = first.lower()
    if not form.isascii() and len(first) == 1:
        return lower in "aeiou"
    is_abbreviation = first[:2].isupper() and first[1:2].isupper() and len(first) < 6
    is_spelt = len(first) == 1 or not re.search("[aeiouy]", lower)
    if is_spelt or (is_abbreviation and not _SYLLABLES.fullmatch(lower)):
        return lower[:1] in tuple(_LETTERS_WITH_VOWEL) and first not in ("Mr", "Mrs", "St")
    return bool(_VOWEL_SOUND.match(lower))


def _is_article(word: OutputWord) -> bool:
    """Portuguese and Hungarian have a definite `a`."""
    is_determiner = word.upos == "DET" or (word.upos == "_" and word.main_relation == "det")
    is_foreign = "Definite=Def" in word.features or "Gender=" in word.features
    return is_determiner and word.lemma.lower() in ("a", "an") and not is_foreign


def _new_next_word(article: OutputWord, following: Sequence[OutputWord]) -> str | None:
    """The word after it, past any opening quote, unless that stood there already."""
    before, is_new = article, False
    for word in following:
        is_new |= not word.still_follows(before)
        if word.form[0].isalnum():
            return word.form if is_new else None
        if not leaning(word)[1]:
            break
        before = word
    return None
