"""Random edit rules, for pre-training."""

from random import Random

from treeops.edit_rules.applying import EDITS_BY_KIND, INFLECTING_KINDS, check_size, edited_sentence
from treeops.edit_rules.sentence import Sentence
from treeops.errors import TreeopsError
from treeops.reinflection import why_not_inflectable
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


def sample_edits(tree: Tree, random: Random) -> dict[str, str]:
    """Up to three rules, each of which changes the output. Nearly always there is one.

    A sentence that is not English gets none that inflects.
    """
    check_size(tree)
    if tree.upos is None:
        raise TreeopsError("drawing edit rules needs UPOS, and the tree has no such column")
    weights = _WEIGHTS_WITHOUT_INFLECTING if why_not_inflectable(tree) else _KIND_WEIGHTS
    sentence = Sentence(tree)
    words = [word for word in range(len(tree)) if sentence.relation(word) != "punct"]
    # Where a phrase ends takes syntax to know, so heads of phrases are drawn more often.
    sizes = [min(len(sentence.subtree(word)), _LARGE_PHRASE) for word in words]
    rules: dict[str, str] = {}
    output = list(tree.forms)
    for _ in range(random.randint(1, _MOST_RULES) if words else 0):
        (kind,) = random.choices(list(weights), list(weights.values()))
        for word in random.choices(words, sizes, k=_TRIES):
            name = random.choice(list(EDITS_BY_KIND[kind]))
            by_tag = [text for text, tags in TAG_PATTERNS.items() if sentence.tags[word] in tags]
            use_tag = by_tag and random.random() < _TAG_SHARES.get(kind, 0)
            pattern = random.choice(by_tag) if use_tag else tree.relations[word]
            if pattern in rules:
                continue
            tokens = edited_sentence(tree, rules | {pattern: name}).tokens
            if (changed := [token.form for token in tokens]) != output:
                rules[pattern], output = name, changed
                break
    return rules
