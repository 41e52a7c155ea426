"""Rewriting a sentence by an order of words and by rules."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from treeops import pictures
from treeops.edited import Alignment, Edited
from treeops.errors import TreeopsError
from treeops.evaluation import transform_aligned
from treeops.operation import Dialect, Operation
from treeops.ordering import Order, reordered
from treeops.output_words import OutputWord
from treeops.tree import Tree
from treeops.unfolding import Unfolded


def rewrite(
    tree: Tree,
    rules: Mapping[str, str | Operation] | None = None,
    *,
    order: Order | None = None,
    dialect: Dialect = "paper",
) -> Edited:
    """Put the words into `order`, then apply `rules` as `transform` does.

    `order` is `sov` or one of the other five, or a list of patterns with `head` among them.

    >>> tree = Tree("Mary saw a cat".split(), [2, 0, 4, 2], ["nsubj", "root", "det", "obj"])
    >>> rewrite(tree, order="sov")
    Edited(words=['Mary', 'a', 'cat', 'saw'], alignment=[0, 2, 3, 1])
    """
    positions = list(range(len(tree))) if order is None else reordered(tree, order)
    output: Sequence[tuple[str, int | None]]
    if rules:
        ordered = tree if order is None else Tree(**_permuted(tree, positions), tagset=tree.tagset)
        output = transform_aligned(ordered, rules, dialect)
    else:
        output = [(tree.forms[position], place) for place, position in enumerate(positions)]
    words = [word for word, _ in output]
    alignment = [None if place is None else positions[place] for _, place in output]
    return Edited.of_rules(words, alignment, tree, partial(_arranged, words, alignment))


def _arranged(words: list[str], alignment: Alignment, source: list[OutputWord]) -> list[OutputWord]:
    pairs = zip(words, alignment, strict=True)
    return [OutputWord(form) if origin is None else source[origin] for form, origin in pairs]


def to_svg(picture: Tree | Unfolded) -> str:
    """The picture that a notebook shows of a tree, an unfolded tree or an alignment."""
    if (svg := picture._repr_svg_()) is None:
        raise TreeopsError(f"a picture shows a sentence of at most {pictures.MOST_WORDS} words")
    return svg


def _permuted(tree: Tree, positions: Sequence[int]) -> dict[str, Any]:
    """The columns of the tree with its words in this order."""
    numbers = {0: 0} | {position + 1: number for number, position in enumerate(positions, 1)}
    names = "forms", "relations", "lemmas", "upos", "xpos", "features", "misc"
    columns = {name: getattr(tree, name) for name in names}
    columns["heads"] = [numbers[head] for head in tree.heads]
    return {name: column and [column[p] for p in positions] for name, column in columns.items()}
