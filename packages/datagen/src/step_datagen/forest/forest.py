"""Many trees as columns of numbers, so that NumPy can work on all of them at once."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from step_datagen.forest.annotations import Annotations, interned, merged
from step_datagen.forest.ragged import Array, ranges, starts_of
from treeops import Tree


class BareTree(NamedTuple):
    """A tree on its way from one forest to another. It costs a tenth of a checked `Tree`."""

    heads: list[int]
    cells: list[str]
    """Each word's form, lemma and relation, one after another."""

    @property
    def relations(self) -> list[str]:
        return self.cells[2::3]


@dataclass
class Forest(Sequence[Tree]):
    """Trees as columns. `lengths` has an entry for each sentence, the others for each word."""

    strings: list[str]
    lengths: Array
    heads: Array
    forms: Array
    """This column, `lemmas` and `relations` hold positions in `strings`."""
    lemmas: Array
    relations: Array
    annotations: Annotations | None = None
    """With these, the trees are whole."""

    @classmethod
    def of_trees(cls, trees: Iterable[Tree], whole: bool = False) -> "Forest":
        trees = list(trees)
        heads = np.array([head for tree in trees for head in tree.heads], int)
        cells: list[str] = []
        for tree in trees:
            cells += chain.from_iterable(zip(tree.forms, tree.lemmas, tree.relations, strict=True))
        forest = cls.of_cells(np.array(list(map(len, trees)), int), heads, cells)
        forest.annotations = Annotations.of_trees(trees) if whole else None
        return forest

    @classmethod
    def of_cells(cls, lengths: Array, heads: Array, cells: Sequence[str]) -> "Forest":
        """The forest whose `cells` are each word's form, lemma and relation, one after another."""
        strings, numbers = interned(cells)
        forms, lemmas, relations = numbers.reshape(-1, 3).T.copy()
        return cls(strings, lengths, heads, forms, lemmas, relations)

    @classmethod
    def joined(cls, forests: Sequence["Forest"]) -> "Forest":
        """The trees of several forests that are whole."""
        if len(forests) < 2:
            return forests[0] if forests else cls.of_trees([], whole=True)
        strings, places = merged([forest.strings for forest in forests])
        columns = [
            (part.lengths, part.heads, new[part.forms], new[part.lemmas], new[part.relations])
            for part, new in zip(forests, places, strict=True)
        ]
        lengths, heads, forms, lemmas, relations = map(np.concatenate, zip(*columns, strict=True))
        annotations = Annotations.joined([f.annotations for f in forests if f.annotations])
        return cls(strings, lengths, heads, forms, lemmas, relations, annotations)

    @classmethod
    def of_bare_trees(cls, trees: Sequence[BareTree]) -> "Forest":
        lengths = np.array([len(tree.heads) for tree in trees], int)
        heads = np.fromiter(chain.from_iterable(tree.heads for tree in trees), int)
        return cls.of_cells(lengths, heads, list(chain.from_iterable(tree.cells for tree in trees)))

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> Array:
        return starts_of(self.lengths)

    @cached_property
    def sentence_of(self) -> Array:
        return np.repeat(np.arange(len(self)), self.lengths)

    @cached_property
    def parents(self) -> Array:
        """Each word's head as a position in the columns; -1 for a root."""
        return np.where(self.heads > 0, self.starts[self.sentence_of] + self.heads - 1, -1)

    @property
    def longest(self) -> int:
        return int(self.lengths.max(initial=0))

    def take(self, sentences: Array) -> "Forest":
        lengths = self.lengths[sentences]
        words = ranges(self.starts[sentences], lengths)
        columns = self.heads, self.forms, self.lemmas, self.relations
        heads, forms, lemmas, relations = (column[words] for column in columns)
        taken = Forest(self.strings, lengths, heads, forms, lemmas, relations)
        if self.annotations:
            numbers = np.arange(len(self))[sentences].tolist()
            taken.annotations = self.annotations.take(numbers, words)
        return taken

    def first(self, limit: int | None) -> "Forest":
        return self if limit is None or limit >= len(self) else self.take(np.arange(limit))

    def counts_of(self, column: Array) -> dict[str, int]:
        """How often each string stands in `column`."""
        counts = np.bincount(column)
        return {self.strings[n]: int(counts[n]) for n in np.flatnonzero(counts)}

    def texts(self, column: Array) -> Iterator[list[str]]:
        """Each sentence's strings in `column`."""
        strings = np.array(self.strings, object)[column].tolist()
        ends = np.cumsum(self.lengths).tolist()
        return (strings[a:b] for a, b in zip(self.starts.tolist(), ends, strict=True))

    def __getitem__(self, number: Any) -> Any:
        words = self._words_of(number)
        forms, lemmas, relations = self._cells[words].T.tolist()
        others: dict[str, Any] = {}
        if self.annotations:
            others = self.annotations.of_sentence(number, words) | {"tagset": self._tagset}
        return Tree(forms, self.heads[words].tolist(), relations, lemmas, **others)

    def bare_tree(self, number: int) -> BareTree:
        words = self._words_of(number)
        return BareTree(self.heads[words].tolist(), self._cells[words].ravel().tolist())

    def trees(self) -> Iterator[Tree]:
        return map(self.__getitem__, range(len(self)))

    def _words_of(self, number: int) -> slice:
        start = self.starts.item(number)
        return slice(start, start + self.lengths.item(number))

    @cached_property
    def _tagset(self) -> frozenset[str]:
        assert self.annotations
        return self.annotations.tagset(self.counts_of(self.relations))

    @cached_property
    def _cells(self) -> Array:
        """[words, 3]: the form, the lemma and the relation as strings."""
        columns = np.column_stack([self.forms, self.lemmas, self.relations])
        cells: Array = np.array(self.strings, object)[columns]
        return cells
