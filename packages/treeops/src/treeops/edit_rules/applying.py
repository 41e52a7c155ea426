"""The named edits, and applying rules of them to a tree."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial

from treeops.edit_rules import forms, nouns, phrases, verbs
from treeops.edit_rules.sentence import Sentence
from treeops.edited import Edited
from treeops.errors import TreeopsError, suggestion
from treeops.patterns import words_by_pattern
from treeops.reinflection import why_not_inflectable
from treeops.tree import Tree

MOST_EDITED_WORDS = 512

Rule = tuple[str, str]
"""A pattern, and the name of an edit."""
Edit = Callable[[Sentence, list[int]], None]
"""Changes a sentence at the words that a pattern has chosen."""


def _each(edit: Callable[..., None], *arguments: object, from_last: bool = False) -> Edit:
    def at_each_word(sentence: Sentence, words: list[int]) -> None:
        for word in reversed(words) if from_last else words:
            if sentence.has(word):
                edit(*arguments, sentence, word)

    return at_each_word


_INFINITIVE = {"VerbForm": "Inf"}
_PARTICIPLE = {"Tense": "Past", "VerbForm": "Part"}
_GERUND = {"VerbForm": "Ger"}

EDITS_BY_KIND: dict[str, dict[str, Edit]] = {
    "form": {
        "plural": partial(nouns.set_number, "Plur"),
        "singular": partial(nouns.set_number, "Sing"),
        "past": _each(verbs.set_tense, "Past"),
        "present": _each(verbs.set_tense, "Pres"),
        "participle": _each(verbs.set_verb_form, _PARTICIPLE),
        "gerund": _each(verbs.set_verb_form, _GERUND),
        "lemma": _each(forms.to_lemma),
        "other-case": _each(forms.swap_case),
        "pronoun": _each(forms.to_pronoun),
    },
    "auxiliary": {
        "be": _each(verbs.add_auxiliary, "be", _PARTICIPLE),
        "have": _each(verbs.add_auxiliary, "have", _PARTICIPLE),
        "do": _each(verbs.add_auxiliary, "do", _INFINITIVE),
        "must": _each(verbs.add_auxiliary, "must", _INFINITIVE),
    },
    "word": {
        **{form: _each(phrases.add_word, form, "before") for form in ("of", "by", "that", "and")},
        **{form: _each(phrases.add_word, form, "after") for form in ("too", "it")},
    },
    "drop": {"drop": _each(phrases.drop_phrase), "bare": _each(phrases.drop_dependents)},
    "move": {
        "front": _each(phrases.move_to_edge, "before", from_last=True),
        "back": _each(phrases.move_to_edge, "after"),
        "before-head": _each(phrases.move_to_head, "before"),
        "after-head": _each(phrases.move_to_head, "after", from_last=True),
    },
    "label": {
        "phrase": _each(phrases.label_phrase, "( ... )"),
        "phrase-tag": _each(phrases.label_phrase, "( {TAG} ... )"),
        "phrase-label": _each(phrases.label_phrase, "[ {label} ... ]"),
        "phrase-tag-last": _each(phrases.label_phrase, "[ ... : {tag} ]"),
        "run": partial(phrases.label_runs, "[ ... ]"),
        "run-tag": partial(phrases.label_runs, "( {TAG} ... )"),
        "run-tag-last": partial(phrases.label_runs, "[ ... : {tag} ]"),
        "run-label-last": partial(phrases.label_runs, "( ... ) {label}"),
    },
}
EDITS = {name: edit for edits in EDITS_BY_KIND.values() for name, edit in edits.items()}
INFLECTING_KINDS = "form", "auxiliary"
INFLECTING = {name for kind in INFLECTING_KINDS for name in EDITS_BY_KIND[kind]}
_NEEDING_TAGS = INFLECTING | {name for name in EDITS_BY_KIND["label"] if "tag" in name}
_PLACES = {name: place for place, name in enumerate(EDITS)}


def apply_edits(tree: Tree, rules: Mapping[str, str]) -> Edited:
    """`rules` map patterns to the names of edits. They apply in the order of `EDITS`.

    >>> tree = Tree("Mary saw a cat".split(), [2, 0, 4, 2], ["nsubj", "root", "det", "obj"])
    >>> " ".join(apply_edits(tree, {"obj": "front", "nsubj": "phrase-label"}).words)
    'a cat [ nsubj Mary ] saw'
    """
    check_size(tree)
    if unknown := sorted(set(rules.values()) - EDITS.keys()):
        hint = suggestion(unknown[0], EDITS) or f" Choose from {', '.join(EDITS)}."
        raise TreeopsError(f"unknown edit {unknown[0]!r}.{hint}")
    if tree.upos is None and (needy := sorted(_NEEDING_TAGS.intersection(rules.values()))):
        raise TreeopsError(f"the edit {needy[0]} needs UPOS, and the tree has no such column")
    # Every language has lemmas.
    inflecting = sorted(INFLECTING.intersection(rules.values()) - {"lemma"})
    if inflecting and (problem := why_not_inflectable(tree)):
        start = " ".join(tree.forms[:8])
        raise TreeopsError(f"the edit {inflecting[0]} cannot inflect {start!r}: {problem}")
    sentence = Sentence(tree)
    edit_sentence(sentence, sorted(rules.items(), key=turn_of), words_by_pattern(tree, rules))
    return result_of(sentence, tree)


def result_of(sentence: Sentence, tree: Tree) -> Edited:
    alignment = [token.source for token in sentence.tokens]
    return Edited.of_rules(sentence.forms(), alignment, tree, sentence.arranged)


def edit_sentence(
    sentence: Sentence, rules: Iterable[Rule], chosen: Mapping[str, list[int]]
) -> None:
    """`chosen` has the words of each pattern."""
    for pattern, name in rules:
        EDITS[name](sentence, chosen[pattern])


def turn_of(rule: Rule) -> tuple[int, str]:
    """Rules apply in the order of this key."""
    pattern, name = rule
    return _PLACES[name], pattern


def check_size(tree: Tree) -> None:
    if len(tree) > MOST_EDITED_WORDS:
        raise TreeopsError(f"edit rules take up to {MOST_EDITED_WORDS} words, not {len(tree)}")
