"""Many trees as columns of numbers, so that NumPy can work on all of them at once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count

import numpy as np

from step_datagen.forest.ragged import Array, ranges, starts_of
from treeops import Tree


@dataclass
class Forest:
    """Trees as columns. `lengths` has an entry for each sentence, the others for each word."""

    strings: list[str]
    lengths: Array
    heads: Array
    forms: Array
    """This column, `lemmas` and `relations` hold positions in `strings`."""
    lemmas: Array
    relations: Array

    @classmethod
    def of_trees(cls, trees: Iterable[Tree]) -> "Forest":
        lengths, heads = [], list[int]()
        cells: list[str] = []
        for tree in trees:
            lengths.append(len(tree))
            heads += tree.heads
            cells += chain.from_iterable(zip(tree.forms, tree.lemmas, tree.relations, strict=True))
        return cls.of_cells(np.array(lengths, int), np.array(heads, int), cells)

    @classmethod
    def of_cells(cls, lengths: Array, heads: Array, cells: Sequence[str]) -> "Forest":
        """The forest whose `cells` are each word's form, lemma and relation, one after another."""
        positions: dict[str, int] = defaultdict(count().__next__)
        columns = np.fromiter(map(positions.__getitem__, cells), int, len(cells)).reshape(-1, 3)
        return cls(list(positions), lengths, heads, *columns.T.copy())

    @classmethod
    def joined(cls, forests: Sequence["Forest"]) -> "Forest":
        if len(forests) == 1:
            return forests[0]
        return cls.of_trees(tree for forest in forests for tree in forest.trees())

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
        return Forest(self.strings, lengths, *(column[words] for column in columns))

    def first(self, limit: int | None) -> "Forest":
        return self if limit is None or limit >= len(self) else self.take(np.arange(limit))

    def relation_counts(self) -> dict[str, int]:
        return self.counts_of(self.relations)

    def counts_of(self, column: Array) -> dict[str, int]:
        """How often each string stands in `column`."""
        counts = np.bincount(column)
        return {self.strings[n]: int(counts[n]) for n in np.flatnonzero(counts)}

    def texts(self, column: Array) -> Iterator[list[str]]:
        """Each sentence's strings in `column`."""
        strings = np.array(self.strings, object)[column].tolist()
        return (strings[words] for words in self._slices())

    def tree(self, number: int) -> Tree:
        words = slice(self.starts[number], self.starts[number] + self.lengths[number])
        forms, relations, lemmas = (
            [self.strings[n] for n in column[words].tolist()]
            for column in (self.forms, self.relations, self.lemmas)
        )
        return Tree(forms, self.heads[words].tolist(), relations, lemmas)

    def trees(self) -> Iterator[Tree]:
        all_heads = self.heads.tolist()
        heads = (all_heads[words] for words in self._slices())
        forms, relations, lemmas = map(self.texts, (self.forms, self.relations, self.lemmas))
        return map(Tree, forms, heads, relations, lemmas)

    def _slices(self) -> Iterator[slice]:
        return map(slice, self.starts.tolist(), np.cumsum(self.lengths).tolist())
