"""A rewritten sentence that knows where each of its words came from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from treeops import pictures
from treeops.assembly import assemble
from treeops.errors import TreeopsError
from treeops.evaluation import transform_aligned
from treeops.operation import Dialect, Operation
from treeops.ordering import Order, reordered
from treeops.output_words import OutputWord
from treeops.repair import repair, repairable_words
from treeops.spacing import spaced_tokens, text_of
from treeops.tree import Tree
from treeops.unfolding import Unfolded


@dataclass(frozen=True)
class Rewritten:
    """What `rewrite` returns."""

    words: list[str]
    alignment: list[int | None]
    """Each word's position in `source`, counted from 0, or None if an operation added it."""
    source: Tree = field(repr=False)

    @property
    def text(self) -> str:
        """The words as natural text, repaired. If nothing has changed, it is the sentence's own."""
        if self.alignment == list(range(len(self.source))) and self.source.text is not None:
            return self.source.text
        source = repairable_words(self.source)
        return text_of(spaced_tokens(repair(self._output(source), source), source))

    def to_tree(self, *, repaired: bool = False) -> Tree:
        """The source's tree over the words in their new order, if none was added or dropped.

        Its forms are `words`, unless it is `repaired`: then it spells `text`, and may lack a comma.
        """
        positions, tree = [p for p in self.alignment if p is not None], self.source
        if not len(positions) == len(self.words) == len(tree):
            raise TreeopsError("the rules add or drop words, so the output has no tree")
        if positions == sorted(positions):
            return tree
        source = repairable_words(tree)
        words = repair(self._output(source), source) if repaired else self._output(source)
        return assemble(words, source, tree, tree.comments)

    def _output(self, source: Sequence[OutputWord]) -> list[OutputWord]:
        pairs = zip(self.words, self.alignment, strict=True)
        return [OutputWord(form) if origin is None else source[origin] for form, origin in pairs]

    def _repr_svg_(self) -> str | None:
        return pictures.alignment(self.source.forms, self.words, self.alignment)


def rewrite(
    tree: Tree,
    rules: Mapping[str, str | Operation] | None = None,
    *,
    order: Order | None = None,
    dialect: Dialect = "paper",
) -> Rewritten:
    """Put the words into `order`, then apply `rules` as `transform` does.

    `order` is `sov` or one of the other five, or a list of patterns with `head` among them.

    >>> tree = Tree("Mary saw a cat".split(), [2, 0, 4, 2], ["nsubj", "root", "det", "obj"])
    >>> rewrite(tree, order="sov")
    Rewritten(words=['Mary', 'a', 'cat', 'saw'], alignment=[0, 2, 3, 1])
    """
    positions = list(range(len(tree))) if order is None else reordered(tree, order)
    if not rules:
        return Rewritten([tree.forms[position] for position in positions], [*positions], tree)
    ordered = tree if order is None else Tree(**_permuted(tree, positions), tagset=tree.tagset)
    output = transform_aligned(ordered, rules, dialect)
    alignment = [None if place is None else positions[place] for _, place in output]
    return Rewritten([word for word, _ in output], alignment, tree)


def move_tags(tags: Sequence[str], rewritten: Rewritten) -> list[str]:
    """The output's BIO tags, from the source's. An added word gets O.

    A span that is torn apart becomes several.
    """
    if len(tags) != len(rewritten.source):
        raise TreeopsError(f"got {len(tags)} tags for {len(rewritten.source)} words")
    span_of: list[int] = []
    for position, tag in enumerate(tags):
        if tag != "O" and tag.partition("-")[0] not in ("B", "I"):
            raise TreeopsError(
                f"tag {position + 1} is {tag!r}; BIO tags are O, B-LABEL and I-LABEL"
            )
        goes_on = position > 0 and tag[0] == "I" and tags[position - 1] in (tag, f"B{tag[1:]}")
        span_of.append(span_of[-1] if goes_on else position)
    moved, before = [], None
    for origin in rewritten.alignment:
        if origin is None or tags[origin] == "O":
            moved.append("O")
        else:
            moved.append(("I" if span_of[origin] == before else "B") + tags[origin][1:])
        before = None if origin is None else span_of[origin]
    return moved


def to_svg(picture: Tree | Unfolded | Rewritten) -> str:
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
