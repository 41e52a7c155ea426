"""treeops' operations, applied to a whole forest at once.

Instead of joining partial results, this finds where each word will stand: the size of every node
of the unfolded trees from the bottom up, and then its start from the top down. The tests hold it
to the same oracle as treeops.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np

from step_datagen.forest.forest import Forest
from step_datagen.forest.ragged import Array, path_sums, ranges, starts_of
from treeops import Operation

_HEAD, _DEPENDENT = "{head}", "{dep}"
_VARIABLES = ("{label}", "{head.lemma}", "{dep.lemma}")
_CONDITIONS = ("left", "leaf", "first", "last")
SITUATIONS = [
    dict(zip(_CONDITIONS, facts, strict=True))
    for facts in product((False, True), repeat=len(_CONDITIONS))
]
_NOWHERE = -(1 << 40)  # As a start, it keeps a dropped subtree and all below it out of the output.


class ForestEvaluator:
    """Its output refers to a forest's `strings` followed by `literals`."""

    def __init__(self, operations: Sequence[Operation]) -> None:
        self._operation_count = len(operations)
        variants = [o.pieces(**situation) for o in operations for situation in SITUATIONS]
        pieces = {piece for variant in variants for piece in variant}
        self.literals = sorted(pieces - {_HEAD, _DEPENDENT, *_VARIABLES})
        symbols = [*_VARIABLES, *self.literals]

        def place_after(before: tuple[str, ...]) -> tuple[int, bool, bool]:
            """How many single words stand before a place, and whether the two subtrees do."""
            return sum(piece in symbols for piece in before), _HEAD in before, _DEPENDENT in before

        def places_of(subtree: str) -> Array:
            return _columns(
                [
                    place_after(v[: v.index(subtree)]) if subtree in v else (_NOWHERE, 0, 0)
                    for v in variants
                ]
            )

        # The place at the end of a variant gives its size.
        self._ends = _columns([place_after(variant) for variant in variants])
        self._head_places = places_of(_HEAD)
        self._dependent_places = places_of(_DEPENDENT)
        words = [(v, n) for v in variants for n, piece in enumerate(v) if piece in symbols]
        self._word_places = _columns([place_after(v[:n]) for v, n in words])
        self._word_symbols = np.array([symbols.index(v[n]) for v, n in words], int)
        self._first_words = starts_of(self._ends[0])

    def evaluate(
        self, forest: Forest, operation_of: Array, in_sentence_order: bool = False
    ) -> tuple[Array, Array]:
        """The output words end to end, and how many each sentence has.

        `operation_of` gives each word the operation that attaches it to its head. A head takes its
        dependents as in unfolding, or else `in_sentence_order`.
        """
        # Node n attaches word dependents[n]. After the nodes come the leaves, one for each word.
        dependents = _attachment_order(forest, in_sentence_order)
        heads = forest.parents[dependents]
        count = len(dependents)
        nodes = np.arange(count)
        starts_head, ends_head = _run_ends(heads)
        tops = count + np.arange(len(forest.heads))
        tops[heads[ends_head]] = nodes[ends_head]
        head_children = np.where(starts_head, count + heads, nodes - 1)
        dependent_children = tops[dependents]

        variants = operation_of[dependents]
        groups = self._group_ends(heads, variants)
        for fact in (dependents < heads, dependent_children >= count, *groups):
            variants = 2 * variants + fact

        levels = _levels(head_children, dependent_children, len(tops), forest.longest)
        sizes = np.ones(count + len(tops), int)
        for level in reversed(levels):
            subtrees = sizes[head_children[level]], sizes[dependent_children[level]]
            sizes[level] = _offsets(self._ends, variants[level], *subtrees)
        subtrees = sizes[head_children], sizes[dependent_children]
        to_head = _offsets(self._head_places, variants, *subtrees)
        to_dependent = _offsets(self._dependent_places, variants, *subtrees)

        roots = tops[forest.heads == 0]
        starts = np.empty_like(sizes)
        starts[roots] = starts_of(sizes[roots])
        for level in levels:
            starts[head_children[level]] = starts[level] + to_head[level]
            starts[dependent_children[level]] = starts[level] + to_dependent[level]

        output = np.empty(sizes[roots].sum(), int)
        shown = starts[count:] >= 0
        output[starts[count:][shown]] = forest.forms[shown]
        own_words = np.where(starts[:count] >= 0, self._ends[0][variants], 0)
        owners = np.repeat(nodes, own_words)
        words = ranges(self._first_words[variants], own_words)
        offsets = _offsets(self._word_places, words, *(subtree[owners] for subtree in subtrees))
        symbols = self._word_symbols[words]
        variables = np.stack(
            [forest.relations[dependents], forest.lemmas[heads], forest.lemmas[dependents]]
        )
        output[starts[owners] + offsets] = np.where(
            symbols < len(_VARIABLES),
            variables.ravel()[np.minimum(symbols, len(_VARIABLES) - 1) * count + owners],
            symbols + (len(forest.strings) - len(_VARIABLES)),
        )
        return output, sizes[roots]

    def _group_ends(self, heads: Array, operations: Array) -> tuple[Array, Array]:
        """Whether each node is the first, and the last, of its head with its operation."""
        groups = heads * self._operation_count + operations
        order = np.argsort(groups, kind="stable")
        first, last = np.empty((2, len(order)), bool)
        first[order], last[order] = _run_ends(groups[order])
        return first, last


def _columns(places: Sequence[tuple[int, int, int]]) -> Array:
    return np.array(places, int).reshape(-1, 3).T.copy()


def _offsets(places: Array, chosen: Array, head_sizes: Array, dependent_sizes: Array) -> Array:
    words, after_head, after_dependent = (column[chosen] for column in places)
    offsets: Array = words + after_head * head_sizes + after_dependent * dependent_sizes
    return offsets


def _attachment_order(forest: Forest, in_sentence_order: bool) -> Array:
    """All words but the roots, head by head."""
    dependents = np.flatnonzero(forest.heads)
    heads = forest.parents[dependents]
    distances = dependents - heads
    if in_sentence_order:
        turns = forest.longest + distances
    else:
        turns = np.where(distances < 0, -distances, forest.longest + distances)
    return dependents[np.argsort(heads * 2 * forest.longest + turns)]


def _run_ends(values: Array) -> tuple[Array, Array]:
    """Where each run of equal values starts, and where it ends."""
    changes = np.diff(values, prepend=-1, append=-1) != 0
    return changes[:-1], changes[1:]


def _levels(heads: Array, dependents: Array, leaves: int, deepest: int) -> list[Array]:
    """The nodes with these children, by their depth, from the roots down."""
    count = len(heads)
    parents = np.full(count + leaves, -1)
    parents[heads] = parents[dependents] = np.arange(count)
    depths = path_sums(parents[:count], np.ones(count, int), deepest)
    order = np.argsort(depths.astype(np.int16), kind="stable")
    return np.split(order, np.cumsum(np.bincount(depths))[1:-1])
