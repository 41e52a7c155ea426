"""What trees hold beyond words, lemmas and arcs. Shards store it under these names."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count
from typing import Any

import numpy as np

from step_datagen.forest.ragged import Array
from treeops import Tree, tagset_of

NO_SPACE = "SpaceAfter=No"

Multiwords = Sequence[tuple[int, int, str, str]]


@dataclass
class Annotations:
    """`tags` has an entry for each word, and the columns after it one for each sentence."""

    tag_strings: list[str]
    """Each is a UPOS, an XPOS, features and MISC, with tabs between them."""
    tags: Array
    comments: list[str]
    """The lines of a sentence, joined."""
    documents: list[str | None]
    multiwords: list[Multiwords]

    @classmethod
    def of_trees(cls, trees: Sequence[Tree]) -> "Annotations":
        cells: list[str] = []
        for tree in trees:
            columns = tree.upos, tree.xpos, tree.features, tree.misc
            cells += map("\t".join, zip(*(c or "_" * len(tree) for c in columns), strict=True))
        return cls(
            *interned(cells),
            ["\n".join(tree.comments) for tree in trees],
            [tree.document for tree in trees],
            [tree.multiwords for tree in trees],
        )

    @classmethod
    def joined(cls, parts: Sequence["Annotations"]) -> "Annotations":
        strings, places = merged([part.tag_strings for part in parts])
        return cls(
            strings,
            np.concatenate([new[part.tags] for new, part in zip(places, parts, strict=True)]),
            [comment for part in parts for comment in part.comments],
            [document for part in parts for document in part.documents],
            [multiwords for part in parts for multiwords in part.multiwords],
        )

    def take(self, sentences: Sequence[int], words: Array) -> "Annotations":
        return Annotations(
            self.tag_strings,
            self.tags[words],
            [self.comments[n] for n in sentences],
            [self.documents[n] for n in sentences],
            [self.multiwords[n] for n in sentences],
        )

    def of_sentence(self, number: int, words: slice) -> dict[str, Any]:
        """Keyword arguments of its `Tree`."""
        upos, xpos, features, misc = self._columns[:, self.tags[words]].tolist()
        comments = self.comments[number]
        return {
            "upos": upos,
            "xpos": xpos,
            "features": features,
            "misc": misc,
            "multiwords": self.multiwords[number],
            "comments": comments.split("\n") if comments else (),
            "document": self.documents[number],
        }

    def tagset(self, relations: Iterable[str]) -> frozenset[str]:
        upos, xpos, features = map(set, self._columns[:3])
        return frozenset(tagset_of(upos, xpos, features, relations))

    @cached_property
    def _columns(self) -> Array:
        rows = (string.split("\t") for string in self.tag_strings)
        return np.array([(*tags, misc.strip()) for *tags, misc in rows], object).T


def interned(cells: Sequence[str]) -> tuple[list[str], Array]:
    """The distinct strings, and each cell's position among them."""
    positions: dict[str, int] = defaultdict(count().__next__)
    numbers = np.fromiter(map(positions.__getitem__, cells), int, len(cells))
    return list(positions), numbers


def merged(tables: Sequence[Sequence[str]]) -> tuple[list[str], Iterable[Array]]:
    """One table of strings for several, and the new position of each string of each."""
    strings, numbers = interned(list(chain.from_iterable(tables)))
    return strings, np.split(numbers, np.cumsum(list(map(len, tables)))[:-1])
