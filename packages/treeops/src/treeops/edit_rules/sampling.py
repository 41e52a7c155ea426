"""Random edit rules, for pre-training."""

from itertools import accumulate
from random import Random
from typing import NamedTuple

from treeops.edit_rules.applying import (
    EDITS_BY_KIND,
    INFLECTING,
    INFLECTING_KINDS,
    Rule,
    check_size,
    edit_sentence,
    result_of,
    turn_of,
)
from treeops.edit_rules.sentence import Sentence
from treeops.edited import Edited
from treeops.errors import TreeopsError
from treeops.reinflection import why_not_inflectable
from treeops.tagsets import UPOS
from treeops.tree import Tree

_TAG_SETS = "NOUN", "PROPN", "PRON", "VERB", "ADJ", "ADV", "NUM", "NOUN|PROPN|PRON", "VERB|AUX"
TAG_PATTERNS = {f"*[upos={tags}]": tags.split("|") for tags in _TAG_SETS}
"""What a rule may have in the place of a relation, with the tags that each chooses."""

_KIND_WEIGHTS = {"form": 4, "auxiliary": 3, "word": 1, "drop": 3, "move": 4, "label": 7}
_WEIGHTS_WITHOUT_INFLECTING = {
    kind: weight for kind, weight in _KIND_WEIGHTS.items() if kind not in INFLECTING_KINDS
}
_TAG_SHARES = {"form": 0.5, "auxiliary": 0.5, "label": 0.6}
_MOST_RULES, _TRIES = 3, 12
_LARGE_PHRASE = 4

_NAMES_BY_KIND = {kind: list(edits) for kind, edits in EDITS_BY_KIND.items()}
_PATTERNS_BY_TAG = {
    tag: [pattern for pattern, tags in TAG_PATTERNS.items() if tag in tags] for tag in UPOS
}


class RandomEdit(NamedTuple):
    rules: dict[str, str]
    edited: Edited
    """What `apply_edits` gives for the rules."""
    chosen: dict[str, list[int]]
    """For each rule's pattern, the positions of the words that it chooses."""


def sample_edits(tree: Tree, random: Random) -> dict[str, str]:
    """Up to three rules, each of which changes the output. Nearly always there is one.

    A sentence that is not English gets none that inflects.
    """
    return edit_at_random(tree, random).rules


def edit_at_random(tree: Tree, random: Random) -> RandomEdit:
    """The rules of `sample_edits`, with their result, which drawing them has made anyway."""
    check_size(tree)
    if tree.upos is None:
        raise TreeopsError("drawing edit rules needs UPOS, and the tree has no such column")
    weights = _WEIGHTS_WITHOUT_INFLECTING if why_not_inflectable(tree) else _KIND_WEIGHTS
    trial = _Trial(tree)
    sentence = trial.accepted
    words = [word for word in range(len(tree)) if sentence.relation(word) != "punct"]
    # Where a phrase ends takes syntax to know, so heads of phrases are drawn more often.
    sizes = sentence.subtree_sizes()
    word_weights = list(accumulate([min(sizes[word], _LARGE_PHRASE) for word in words]))
    for _ in range(random.randint(1, _MOST_RULES) if words else 0):
        (kind,) = random.choices(list(weights), list(weights.values()))
        for word in random.choices(words, cum_weights=word_weights, k=_TRIES):
            name = random.choice(_NAMES_BY_KIND[kind])
            by_tag = _PATTERNS_BY_TAG.get(sentence.tags[word], [])
            use_tag = by_tag and random.random() < _TAG_SHARES.get(kind, 0)
            pattern = random.choice(by_tag) if use_tag else tree.relations[word]
            if trial.add_if_it_changes(pattern, name):
                break
    return RandomEdit(trial.rules, result_of(trial.accepted, tree), trial.chosen)


class _Trial:
    """The rules that were accepted so far, and the sentence as they leave it.

    Most tries change nothing, so a try repeats as few of the accepted rules as it can. Edits that
    inflect apply first, and only they change a token.
    """

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.rules: dict[str, str] = {}
        self.chosen: dict[str, list[int]] = {}
        self.accepted = Sentence(tree)
        self._inflected = self.accepted
        self._inflecting: list[Rule] = []
        self._rearranging: list[Rule] = []

    def add_if_it_changes(self, pattern: str, name: str) -> bool:
        if pattern in self.rules:
            return False
        rule = pattern, name
        chosen = self.chosen | {pattern: self._words_of(pattern)}
        inflected, inflecting, rearranging = self._inflected, self._inflecting, self._rearranging
        if name in INFLECTING:
            inflecting = sorted([*inflecting, rule], key=turn_of)
            inflected = inflected.without_edits()
            edit_sentence(inflected, inflecting, chosen)
            if inflected.forms() == self._inflected.forms():
                return False
        else:
            rearranging = sorted([*rearranging, rule], key=turn_of)

        if rearranging[-1:] == [rule]:
            sentence = self.accepted.to_rearrange()
            edit_sentence(sentence, [rule], chosen)
        else:
            sentence = inflected.to_rearrange()
            edit_sentence(sentence, rearranging, chosen)
        if sentence.forms() == self.accepted.forms():
            return False

        self.rules[pattern] = name
        self.chosen = chosen
        self.accepted = sentence
        self._inflected, self._inflecting, self._rearranging = inflected, inflecting, rearranging
        return True

    def _words_of(self, pattern: str) -> list[int]:
        """The patterns that are drawn are plain, and need none of the checks of a user's."""
        if tags := TAG_PATTERNS.get(pattern):
            return [word for word, tag in enumerate(self._tree.upos or ()) if tag in tags]
        return [word for word, relation in enumerate(self._tree.relations) if relation == pattern]
