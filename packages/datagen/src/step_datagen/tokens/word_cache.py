"""Words to token ids, remembered. Exact, because the tokenizer encodes each word by itself."""

from collections.abc import Sequence
from itertools import filterfalse
from typing import Literal, NamedTuple

import numpy as np

from step_datagen.forest.ragged import Array, ranges, starts_of
from step_datagen.tokens.text_encoder import TextEncoder
from step_datagen.tokens.vocabulary import id_type

_MOST_WORDS = 300_000  # About 50 MB. Rarer words than these are nearly all seen only once.


class WordTable(NamedTuple):
    """The tokens of a list of words. Every column but `ids` has one entry for each word."""

    words: Sequence[str]
    ids: Array
    starts: Array
    lengths: Array
    unknown: Array
    """How many of its tokens are the unknown token."""
    control: Array
    """Whether it spells a control token."""
    inexact: Array
    """Whether its tokens spell something else than the word."""

    def encode(self, words: Array) -> Array:
        return self.ids[ranges(self.starts[words], self.lengths[words])]


class WordCache:
    def __init__(self, tokenizer: TextEncoder) -> None:
        self._tokenizer = tokenizer
        self.id_bytes: Literal[2, 4] = 2 if len(tokenizer.vocabulary.pieces) <= 1 << 16 else 4
        self._ids: dict[str, bytes] = {}
        self._oddities: dict[str, tuple[int, bool]] = {}

    def table(self, words: Sequence[str]) -> WordTable:
        if len(self._ids) > _MOST_WORDS:
            self._ids.clear()
            self._oddities.clear()
        self._learn(list(filterfalse(self._ids.__contains__, words)))
        encoded = list(map(self._ids.__getitem__, words))
        lengths = np.fromiter(map(len, encoded), int, len(words)) // self.id_bytes
        ids = np.frombuffer(b"".join(encoded), id_type(self.id_bytes))
        inexact = np.fromiter(map(self._oddities.__contains__, words), bool, len(words))
        unknown, control = np.zeros(len(words), int), np.zeros(len(words), bool)
        for position in np.flatnonzero(inexact).tolist():
            unknown[position], control[position] = self._oddities[words[position]]
        return WordTable(words, ids, starts_of(lengths), lengths, unknown, control, inexact)

    def _learn(self, words: list[str]) -> None:
        tokenizer, packed = self._tokenizer, id_type(self.id_bytes)
        for word, ids in zip(words, tokenizer.encode_words(words), strict=True):
            self._ids[word] = np.array(ids, packed).tobytes()
            control = tokenizer.is_control(word, ids)
            if control or tokenizer.decode(ids) != word:
                self._oddities[word] = ids.count(tokenizer.unknown_id), control
