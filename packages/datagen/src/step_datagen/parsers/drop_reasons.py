"""Why a parser's sentence is no tree, in a few fixed words that can be counted."""

from collections.abc import Sequence

from treeops import Tree, TreeError

Word = tuple[str, int, str, str | None, str | None, str | None, str | None]
"""A form, its head, relation, lemma, UPOS, XPOS and features."""


def tree_or_reason(
    words: Sequence[Word], multiwords: Sequence[tuple[int, int, str]] = ()
) -> Tree | str:
    """The root is the word whose head is 0, whatever the parser calls its relation."""
    forms, heads, relations, lemmas, upos, xpos, features = zip(*words, strict=True)
    named = [
        "root" if head == 0 else "dep" if relation == "root" else relation
        for head, relation in zip(heads, relations, strict=True)
    ]
    try:
        return Tree(
            forms,
            heads,
            named,
            lemmas,
            upos=upos,
            xpos=xpos,
            features=features,
            multiwords=multiwords,
        )
    except TreeError as error:
        return error.kind
