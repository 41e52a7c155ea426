"""Words to token ids, remembered. Where that would not be exact, whole texts are encoded."""

from collections.abc import Sequence
from itertools import chain, islice
from typing import Any, Literal, NamedTuple

import numpy as np

from step_datagen.forest.ragged import Array, ranges, row_sums, starts_of
from step_datagen.tokens.text_encoder import TextEncoder
from step_datagen.tokens.vocabulary import id_type

_MOST_WORDS = 300_000  # About 50 MB. Rarer words than these are nearly all seen only once.


class WordTable(NamedTuple):
    """The tokens of a list of words. Every array but `ids` has one entry for each word."""

    words: Sequence[str]
    """As the tokenizer sees them."""
    texts: Sequence[str]
    """The same, before any escaping."""
    ids: Array
    starts: Array
    lengths: Array
    unknown: Array
    """How many of its tokens are the unknown token."""
    control: Array
    """Whether it spells a control token."""
    inexact: Array
    """Whether its tokens spell something else than the word."""
    whole: TextEncoder | None
    """The tokenizer, if a text's ids may differ from those of its words."""

    def encode(self, words: Array, lengths: Array) -> Array:
        """The ids of rows of words that have these lengths, end to end."""
        if self.whole:
            return np.fromiter(
                chain.from_iterable(self._whole_rows(words, lengths)), self.ids.dtype
            )
        return self.ids[ranges(self.starts[words], self.lengths[words])]

    def encode_by_word(self, words: Array, lengths: Array) -> tuple[Array, Array]:
        """`encode`, and how many of its ids each word has."""
        if not self.whole:
            return self.encode(words, lengths), self.lengths[words]
        rows = map(self.whole.encode_words, self._rows(words, lengths))
        encoded = list(chain.from_iterable(rows))
        ids = np.fromiter(chain.from_iterable(encoded), self.ids.dtype)
        return ids, np.fromiter(map(len, encoded), int)

    def count_tokens(self, words: Array, lengths: Array) -> Array:
        """How many ids `encode` gives each row."""
        if self.whole:
            return np.fromiter(map(len, self._whole_rows(words, lengths)), int)
        return row_sums(self.lengths[words], lengths)

    def _whole_rows(self, words: Array, lengths: Array) -> list[list[int]]:
        assert self.whole
        return self.whole.encode_each([" ".join(row) for row in self._rows(words, lengths)])

    def _rows(self, words: Array, lengths: Array) -> list[list[str]]:
        each = map(self.words.__getitem__, words.tolist())
        return [list(islice(each, length)) for length in lengths.tolist()]


def id_bytes_of(tokenizer: TextEncoder) -> Literal[2, 4]:
    """How many bytes a stored token id takes."""
    return 2 if len(tokenizer.vocabulary.pieces) <= 1 << 16 else 4


class WordCache:
    def __init__(self, tokenizer: TextEncoder) -> None:
        self.tokenizer = tokenizer
        self.id_bytes = id_bytes_of(tokenizer)
        self._ids: dict[str, bytes] = {}
        self._oddities: dict[str, tuple[int, bool]] = {}

    def table(self, words: Sequence[str]) -> WordTable:
        if len(self._ids) > _MOST_WORDS:
            self._ids.clear()
            self._oddities.clear()
        encoded = self._encoded(words)
        lengths = np.fromiter(map(len, encoded), int, len(words)) // self.id_bytes
        ids = np.frombuffer(b"".join(encoded), id_type(self.id_bytes))
        inexact = np.fromiter(map(self._oddities.__contains__, words), bool, len(words))
        unknown = np.zeros(len(words), int)
        control = np.zeros(len(words), bool)
        for position in np.flatnonzero(inexact).tolist():
            unknown[position], control[position] = self._oddities[words[position]]
        whole = None if self.tokenizer.by_word else self.tokenizer
        starts = starts_of(lengths)
        return WordTable(words, words, ids, starts, lengths, unknown, control, inexact, whole)

    def _encoded(self, words: Sequence[str]) -> list[bytes]:
        encoded: list[Any] = list(map(self._ids.get, words))
        new = [position for position, ids in enumerate(encoded) if ids is None]
        self._learn([words[position] for position in new])
        for position in new:
            encoded[position] = self._ids[words[position]]
        return encoded

    def _learn(self, words: list[str]) -> None:
        tokenizer = self.tokenizer
        packed = id_type(self.id_bytes)
        for word, ids in zip(words, tokenizer.encode_each(words), strict=True):
            self._ids[word] = np.array(ids, packed).tobytes()
            control = tokenizer.is_control(word, ids)
            if control or tokenizer.decode(ids) != word:
                self._oddities[word] = sum(n == tokenizer.unknown_id for n in ids), control
