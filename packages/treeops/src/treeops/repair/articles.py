"""English `a` or `an`, by the sound that follows."""

from collections.abc import Sequence

from treeops.english.pronunciation import takes_an
from treeops.output_words import OutputWord
from treeops.spacing import leaning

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
