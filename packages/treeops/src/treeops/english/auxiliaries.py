"""Which verb `'s`, `'d` and the `ai` of `ain't` stand for. Parsers' lemmas often have it wrong."""

from typing import NamedTuple

from treeops.english import verbs
from treeops.english.syntax import THIRD_SINGULAR, Syntax
from treeops.tagsets import word_set
from treeops.tree import Tree

_AMBIGUOUS = word_set("'s 'd ai s d")
_SPELLINGS = {
    cased.replace("'", apostrophe)
    for form in _AMBIGUOUS
    for cased in (form, form.upper(), form.capitalize())
    for apostrophe in "'’"
}
# These participles make no passive, whatever the parser says.
_NEVER_PASSIVE = word_set("""
    appeared arisen arrived become been begun come died existed got gotten had happened occurred
    remained seemed slept
""")
# These keep an object in the passive: `she's given a book` may be either.
_WITH_TWO_OBJECTS = word_set("""
    allowed asked assigned awarded called charged denied given granted named offered owed paid
    promised sent shown taught told
""")
_QUESTION_WORDS = word_set("how what when where who why")


class Auxiliary(NamedTuple):
    lemma: str
    form: str
    """In full."""


def auxiliary_lemmas(tree: Tree) -> dict[int, str]:
    """By position, the lemma of each English `'s`, `'d` and `ai` that is a verb.

    >>> tree = Tree(["She", "'s", "been", "ill"], [4, 4, 4, 0], ["nsubj", "aux", "cop", "root"])
    >>> auxiliary_lemmas(tree)
    {1: 'have'}
    """
    return {word: auxiliary.lemma for word, auxiliary in short_auxiliaries(tree).items()}


def short_auxiliaries(tree: Tree) -> dict[int, Auxiliary]:
    if _SPELLINGS.isdisjoint(tree.forms):
        return {}
    syntax = Syntax(tree)
    words = (word for word, form in enumerate(tree.forms) if form in _SPELLINGS)
    return {word: _in_full(syntax, word) for word in words if _is_verb(syntax, word)}


def _is_verb(syntax: Syntax, word: int) -> bool:
    form, lemma = syntax.lower(word), syntax.tree.lemmas[word].lower()
    if form == "ai":  # French has one too.
        return word + 1 < len(syntax.tree) and syntax.lower(word + 1) in ("n't", "nt")
    if not form.startswith("'"):
        return syntax.tags[word] == "AUX" and lemma in ("be", "have", "would")
    if syntax.tags[word] != "_":
        return syntax.tags[word] in ("AUX", "VERB")
    return syntax.relation(word) in ("aux", "cop") or syntax.head(word) is None


def _in_full(syntax: Syntax, word: int) -> Auxiliary:
    form, governed = syntax.lower(word).lstrip("'"), _governed_verb(syntax, word)
    is_perfect = governed is not None and _is_perfect(syntax, word, governed)
    is_infinitive = governed is not None and syntax.features(governed).get("VerbForm") == "Inf"
    is_inverted = word > 0 and syntax.lower(word - 1) in _QUESTION_WORDS - {"who"}
    if form == "ai":
        agreement = syntax.agreement(word)
        if is_perfect:
            return Auxiliary("have", "has" if agreement == THIRD_SINGULAR else "have")
        by_agreement = {THIRD_SINGULAR: "is", ("Sing", "1"): "am"}
        return Auxiliary("be", by_agreement.get(agreement, "are"))
    if form == "d":
        is_advice = word + 1 < len(syntax.tree) and syntax.lower(word + 1) in ("better", "best")
        if is_advice or (governed is not None and _is_participle(syntax, governed)):
            return Auxiliary("have", "had")
        return Auxiliary("do", "did") if is_inverted else Auxiliary("would", "would")
    if is_perfect or (governed is None and syntax.dependents(word, "obj")):
        return Auxiliary("have", "has")
    return Auxiliary("do", "does") if is_inverted and is_infinitive else Auxiliary("be", "is")


def _governed_verb(syntax: Syntax, word: int) -> int | None:
    """The next verb of its group."""
    predicate = syntax.predicate(word)
    if predicate == word:
        return None
    group = syntax.dependents(predicate, "aux", "cop")
    if syntax.relation(word) == "aux":
        group.append(predicate)
    later = [verb for verb in group if verb > word]
    # A copula governs nothing, unless the parser has taken `'s been` for two of them.
    if syntax.relation(word) == "cop":
        later = [verb for verb in [*later, predicate] if syntax.lower(verb) in ("been", "got")]
    return min(later, default=None)


def _is_perfect(syntax: Syntax, word: int, governed: int) -> bool:
    form = syntax.lower(governed)
    if form in _NEVER_PASSIVE:
        return True
    if not _is_participle(syntax, governed):
        return False
    if syntax.dependents(governed, "obj") and form not in _WITH_TWO_OBJECTS:
        return True
    return syntax.subtype(word) != "pass" and syntax.features(governed).get("Voice") != "Pass"


def _is_participle(syntax: Syntax, word: int) -> bool:
    """A past one. After an auxiliary, what was tagged as a finite past is one too."""
    form, features = syntax.lower(word), syntax.features(word)
    if "Tense" in features or features.get("VerbForm") in ("Inf", "Ger"):
        return features.get("Tense") == "Past"
    return verbs.looks_like_a_participle(form)
