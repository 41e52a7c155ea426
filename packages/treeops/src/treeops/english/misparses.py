"""Words that parsers commonly split or attach in a way that hides what should inflect."""

from treeops.english import nouns
from treeops.tree import Tree

_THIRD_SINGULAR = "Mood=Ind|Number=Sing|Person=3|Tense=Pres|VerbForm=Fin"


def with_auxiliaries_reattached(tree: Tree) -> Tree:
    """In `Bo's written a book`, a possessive `'s` leaves the clause without a finite verb."""
    if not (tree.upos and tree.features) or {"'s", "’s"}.isdisjoint(tree.forms):
        return tree
    finite = {
        tree.heads[word] if tree.relations[word].startswith(("aux", "cop")) else word + 1
        for word, features in enumerate(tree.features)
        if "VerbForm=Fin" in features
    }
    words = [word for word in range(len(tree)) if _is_hidden_auxiliary(tree, word, finite)]
    if not words:
        return tree
    heads, relations, upos = list(tree.heads), list(tree.relations), list(tree.upos)
    features = list(tree.features)
    for word in words:
        heads[word] = tree.heads[word - 1]
        relations[word] = "aux:pass" if "Voice=Pass" in features[heads[word] - 1] else "aux"
        upos[word] = "AUX"
        features[word] = _THIRD_SINGULAR
    return Tree(
        tree.forms, heads, relations, tree.lemmas, upos=upos, xpos=tree.xpos, features=features
    )


def split_compound(tree: Tree, word: int) -> tuple[int, int]:
    """The part of `runner - up` that heads it in the tree, and the part that takes the plural.

    Both are the word itself, unless the plural goes inside.
    """
    first = last = word
    while first >= 2 and tree.forms[first - 1] == "-":
        first -= 2
    while last + 2 < len(tree) and tree.forms[last + 1] == "-":
        last += 2
    parts = range(first, last + 1, 2)
    inflecting = parts[nouns.head_of_compound([tree.lemmas[part].lower() for part in parts])]
    if inflecting == last or not tree.upos or tree.upos[inflecting] != "NOUN":
        return word, word
    tops = (part for part in parts if not first < tree.heads[part] <= last + 1)
    return next(tops, inflecting), inflecting


def _is_hidden_auxiliary(tree: Tree, word: int, finite: set[int]) -> bool:
    """`finite` has the numbers of the predicates that have a finite verb."""
    if tree.forms[word] not in ("'s", "’s") or tree.relations[word] != "case":
        return False
    is_on_subject = tree.heads[word] == word > 0 and tree.relations[word - 1].startswith("nsubj")
    predicate = tree.heads[word - 1]
    if not is_on_subject or predicate <= word + 1 or predicate in finite:
        return False
    features = tree.features[predicate - 1] if tree.features else ""
    return "VerbForm=Part" in features or tree.forms[word + 1] == "been"
