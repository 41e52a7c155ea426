"""Halves of contractions, such as `'s`, `n't` and `l'`, that have lost their other half."""

import re
from collections.abc import Sequence

from treeops.output_words import OutputWord

ELISION = re.compile(r"\w+['’]")
_VOWEL = re.compile("[aeiouyhàâéèêîôû]", re.IGNORECASE)
# By form and lemma.
_FULL_FORMS: dict[tuple[str, str | None], str] = {
    ("'m", None): "am",
    ("'re", None): "are",
    ("'ve", None): "have",
    ("'ll", None): "will",
    ("'d", None): "would",
    ("'s", "we"): "us",
    ("n't", None): "not",
    ("nt", "not"): "not",
    ("m", "be"): "am",
    ("re", "be"): "are",
    ("ve", "have"): "have",
    ("ll", "will"): "will",
    ("na", "to"): "to",
    ("ta", "to"): "to",
}
_BEFORE_NOT = {"can": "ca", "will": "wo", "shall": "sha"}
_WITHOUT_TO = {("gon", "go"): "going", ("wan", "want"): "want"}
_WITHOUT_NOT = {short: full for full, short in _BEFORE_NOT.items()}
_TAKES_NOT = re.compile(
    "ai|are|ca|could|did|do|does|had|has|have|is|might|must|need|sha|should|was|were|wo|would"
)


def respell_contractions(words: Sequence[OutputWord]) -> None:
    """Write each half that stands alone in full, and fit `n't` and `'s` to their new neighbours."""
    changes: dict[OutputWord, str] = {}
    for before, word, after in zip([None, *words], words, [*words[1:], None], strict=False):
        if word.id is None:
            continue
        if not word.still_follows(before):
            form = _plain(before.form) if before else ""
            if before and _plain(word.form) == "n't" and form in _BEFORE_NOT:
                changes[before] = _in_case_of(before.form, _BEFORE_NOT[form])
            elif full := full_form(word, before):
                changes[word] = _in_case_of(word.form, full)
            elif before and before.is_respelt and _is_possessive(word):
                is_plural = form.endswith("s") and "Number=Plur" in before.features
                changes[word] = word.form[0] + "s" * (not is_plural)
        if not word.still_precedes(after):
            changes.setdefault(word, _standing_alone(word, after))
    for word, form in changes.items():
        if word.auxiliary and form != word.form:
            word.lemma = word.auxiliary.lemma
        word.respell(form)


def full_form(word: OutputWord, before: OutputWord | None) -> str | None:
    """The full form of an English `'s` or the like that cannot lean on its new neighbour."""
    form = _plain(word.form)
    if form == "n't" and before and _TAKES_NOT.fullmatch(before.form.lower()):
        return None
    if word.auxiliary:
        return None if form == "ai" else word.auxiliary.form
    return _FULL_FORMS.get((form, word.lemma)) or _FULL_FORMS.get((form, None))


def can_elide(following: OutputWord | None) -> bool:
    return following is not None and bool(_VOWEL.match(following.form))


def _standing_alone(word: OutputWord, after: OutputWord | None) -> str:
    form = word.form.lower()
    if ELISION.fullmatch(form) and not can_elide(after) and word.lemma[:-1] == form[:-1]:
        return word.form[:-1] + word.lemma[-1]
    is_negated = after is not None and _plain(after.form) in ("n't", "nt")
    if form == "ai" and word.auxiliary and not is_negated:
        return _in_case_of(word.form, word.auxiliary.form)
    if full := _WITHOUT_TO.get((form, word.lemma)):
        return _in_case_of(word.form, full)
    is_modal = word.main_relation == "aux" or word.upos == "AUX"
    if is_modal and form in _WITHOUT_NOT and not is_negated:
        return _in_case_of(word.form, _WITHOUT_NOT[form])
    return word.form


def _is_possessive(word: OutputWord) -> bool:
    return _plain(word.form) in ("'", "'s") and word.relation == "case"


def _plain(form: str) -> str:
    return form.lower().replace("’", "'")


def _in_case_of(model: str, form: str) -> str:
    if model.isupper() and len(model) > 1:
        return form.upper()
    return form.capitalize() if model[0].isupper() else form
