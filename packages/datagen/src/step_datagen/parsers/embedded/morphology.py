"""Morphological features, from tables on a word's tag and form and its place in the tree.

The tables go from general to specific. Each holds only the cases that the earlier ones get wrong,
and the last one that knows a case decides.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from step_datagen.forest.ragged import Array
from step_datagen.parsers.embedded.features import typewritten

_SUBJECTS = ("csubj", "expl", "nsubj")
_SHARING_A_SUBJECT = ("conj", "aux", "cop")
_FUNCTION_WORDS = ("case", "mark", "det", "cop", "aux", "fixed")
# Odd, so that multiplying by it loses nothing modulo 2 ** 64.
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Table(msgspec.Struct, frozen=True):
    clues: list[str]
    features: dict[str, str]
    """By the values of the clues, with tabs between them."""


class Tables(msgspec.Struct, frozen=True):
    version: int
    tables: list[Table]


class Clue(NamedTuple):
    """For each word, a position in `strings`, or -1 for no value."""

    strings: Sequence[str]
    numbers: Array

    def of(self, words: Array) -> "Clue":
        """The clue of other words."""
        return Clue(self.strings, _at(self.numbers, words))


def _at(values: Array, words: Array) -> Array:
    """-1 is no word, and gives -1."""
    found: Array = np.append(values, -1)[words]
    return found


def clues_of(forms: Clue, tags: Clue, relations: Clue, heads: Array) -> dict[str, Clue]:
    """`heads` are positions among all the words, and a root heads itself."""
    # Not an array: numpy can swallow Ctrl-C and SIGTERM while it takes a string out of one.
    kinds = [relation.partition(":")[0] for relation in relations.strings]

    def having(*names: str) -> Array:
        return np.flatnonzero(np.array([kind in names for kind in kinds])[relations.numbers])

    def dependent(*preferences: str) -> Array:
        """Each word's dependent of the last such relation, or -1."""
        found = np.full(len(heads), -1)
        for words in map(having, preferences):
            found[heads[words]] = words
        return found

    def inherited(found: Array, *heirs: str) -> Array:
        """Words of these relations take their head's entry, if they have none."""
        for words in map(having, heirs):
            found[words] = np.where(found[words] < 0, found[heads[words]], found[words])
        return found

    lower = [(form if form.isascii() else typewritten(form)).lower() for form in forms.strings]
    forms = Clue(lower, forms.numbers)
    subjects = inherited(dependent(*_SUBJECTS), *_SHARING_A_SUBJECT)
    # The `and` of `Mary and John` says more about the verb than `Mary` does.
    conjunctions = _at(dependent("cc"), _at(dependent("conj"), subjects))
    subjects = np.where(conjunctions < 0, subjects, conjunctions)
    antecedents = np.full(len(heads), -1)
    antecedents[having("acl")] = heads[having("acl")]
    function_words = inherited(dependent(*_FUNCTION_WORDS), "conj", "amod")
    return {
        "tag": tags,
        "form": forms,
        **{f"last {n}": Clue([form[-n:] for form in lower], forms.numbers) for n in (1, 2, 3, 4)},
        "relation": relations,
        "relation if no subject": relations.of(np.where(subjects < 0, np.arange(len(heads)), -1)),
        "subject": forms.of(subjects),
        "subject tag": tags.of(subjects),
        "antecedent tag": tags.of(inherited(antecedents, *_SHARING_A_SUBJECT)),
        "function word": forms.of(function_words),
        "function": relations.of(function_words),
    }


class Morphology:
    def __init__(self, tables: Sequence[Table]) -> None:
        self.features = sorted({"_"}.union(*(table.features.values() for table in tables)))
        """Every value of the column FEATS that it can give."""
        positions = {features: n for n, features in enumerate(self.features)}
        self._codes = {"": 1}
        self._tables = []
        for table in filter(lambda table: table.features, tables):
            cells = "\t".join(table.features).split("\t")
            codes = [self._codes.setdefault(cell, len(self._codes) + 1) for cell in cells]
            keys = _keys(np.array(codes, np.uint64).reshape(len(table.features), -1).T)
            answers = np.array([*map(positions.get, table.features.values())])
            order = keys.argsort()
            self._tables.append((table.clues, keys[order], answers[order]))

    def predict(self, clues: Mapping[str, Clue]) -> Array:
        """Each word's position in `features`."""
        predicted = np.full(len(clues["tag"].numbers), self.features.index("_"))
        coded: dict[int, Array] = {}  # Several clues share their strings.
        columns = {}
        for name in {name for names, _, _ in self._tables for name in names}:
            strings, numbers = clues[name]
            if id(strings) not in coded:
                codes = [self._codes.get(string, 0) for string in (*strings, "")]
                coded[id(strings)] = np.array(codes, np.uint64)
            columns[name] = coded[id(strings)][numbers]
        for names, known, answers in self._tables:
            keys = _keys([columns[name] for name in names])
            places = known[:-1].searchsorted(keys)
            predicted = np.where(known[places] == keys, answers[places], predicted)
        return predicted


def _keys(columns: Array | Sequence[Array]) -> Array:
    """A hash of 64 bits for each row."""
    keys = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        keys = (keys + column) * _MIXER
    return keys
