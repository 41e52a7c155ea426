"""The conditions of patterns, such as `Number!=Plur`, and whether trees can answer them.

One that asks for what no word could have is refused, since `!=` would then hold for every word.
"""

from collections.abc import Iterable, Iterator, Sequence
from collections.abc import Set as AbstractSet
from itertools import islice
from typing import NamedTuple

from treeops.errors import TreeopsError, suggestion
from treeops.tagsets import (
    OTHER_FEATURES,
    PENN,
    RELATION,
    UNIVERSAL_FEATURES,
    UPOS,
    feature_pairs,
    tagset_of,
)
from treeops.tree import Tree

COLUMNS = {"upos": "upos", "xpos": "xpos", "lemma": "lemmas", "form": "forms"}
MOST_READ_AHEAD = 20_000

_STANDARD_TAGS = {"upos": UPOS, "xpos": PENN}
# A sentence of only these, such as `Hello, Paris!`, may have no features though its corpus does.
_UNINFLECTED = {"ADP", "ADV", "CCONJ", "INTJ", "NUM", "PROPN", "PUNCT", "SCONJ", "SYM", "X"}


class Condition(NamedTuple):
    of_head: bool
    key: str
    values: frozenset[str]
    negated: bool

    def holds(self, tree: Tree, dependent: int) -> bool:
        word = tree.heads[dependent] - 1 if self.of_head else dependent
        if word < 0:
            return False
        if self.key in COLUMNS:
            found = [getattr(tree, COLUMNS[self.key])[word]]
        else:
            pairs = feature_pairs(tree.features[word] if tree.features else "")
            found = [value for name, value in pairs if name == self.key]
        return self.values.isdisjoint(found) == self.negated

    @property
    def standard_values(self) -> frozenset[str]:
        name = self.key.partition("[")[0]  # Without the layer of Number[psor].
        return _STANDARD_TAGS.get(name) or UNIVERSAL_FEATURES.get(name, frozenset())

    @property
    def has_standard_key(self) -> bool:
        return bool(self.standard_values) or self.key.partition("[")[0] in OTHER_FEATURES


def check_tree(condition: Condition, tree: Tree) -> None:
    """One sentence need not have a tag or a feature, but it must be one that exists."""
    key, standard = condition.key, condition.standard_values
    if key in ("form", "lemma"):
        return
    is_tag = key in _STANDARD_TAGS
    if not (getattr(tree, key) if is_tag else _may_have_features(tree)):
        asked = key if is_tag else f"the feature {key}"
        raise TreeopsError(f"a pattern asks for {asked}, and the tree has no such column")
    if condition.values <= standard or (is_tag and {*getattr(tree, key)} - standard - {"_"}):
        return
    tagset = tagset_of((), (), tree.features or ()) | tree.tagset
    if not condition.has_standard_key and not _values(tagset, key):
        hint = suggestion(key, _features(tagset) | OTHER_FEATURES | UNIVERSAL_FEATURES.keys())
        raise TreeopsError(f"a pattern asks for {key}, and there is no such feature.{hint}")
    if standard and (unknown := sorted(condition.values - standard - _values(tagset, key))):
        raise TreeopsError(
            f"a pattern asks for {key}={unknown[0]}, and there is no such value."
            + suggestion(unknown[0], standard)
        )


def checked_file(
    conditions: Sequence[Condition], trees: Iterator[Tree], name: str
) -> Iterator[Tree]:
    """The trees of a CoNLL-U file, held back until it has shown what the conditions ask for."""
    held: list[Tree] = []
    for condition in conditions:
        while not held or (missing := _missing(condition, held[0].tagset)):
            if more := list(islice(trees, min(len(held) + 1, MOST_READ_AHEAD - len(held)))):
                held += more
            elif not held or (len(held) == 1 and condition.has_standard_key):
                break  # One sentence says nothing of a corpus, so `check_tree` decides.
            else:
                where = (
                    f"among the first {len(held):,} of" if len(held) == MOST_READ_AHEAD else "in"
                )
                raise TreeopsError(f"no sentence {where} {name} has {missing}")
    yield from held
    held.clear()
    yield from trees


def _missing(condition: Condition, tagset: AbstractSet[str]) -> str | None:
    key, standard = condition.key, condition.standard_values
    if key in ("form", "lemma"):
        return None
    seen, features = _values(tagset, key), _features(tagset)
    if key in _STANDARD_TAGS:
        if not seen:
            return f"the column {key}, which a pattern asks for."
        standard = standard if seen <= standard else frozenset()
    elif not seen and (condition.negated or not features or not condition.has_standard_key):
        return f"the feature {key}, which a pattern asks for.{suggestion(key, features)}"
    if (seen or standard) and (unknown := sorted(condition.values - standard - seen)):
        hint = suggestion(unknown[0], seen | standard)
        return f"{key}={unknown[0]}, which a pattern asks for.{hint}"
    return None


def _may_have_features(tree: Tree) -> bool:
    is_uninflected = tree.upos is not None and _UNINFLECTED.issuperset(tree.upos)
    return tree.features is not None or is_uninflected or bool(_features(tree.tagset))


def _features(tagset: Iterable[str]) -> set[str]:
    return {label.partition("=")[0] for label in tagset} - {*_STANDARD_TAGS, RELATION}


def _values(tagset: Iterable[str], key: str) -> set[str]:
    return {label[len(key) + 1 :] for label in tagset if label.startswith(f"{key}=")}
