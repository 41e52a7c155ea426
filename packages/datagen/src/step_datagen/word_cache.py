"""Words to packed token ids. Exact, because the tokenizer encodes each word by itself."""

from collections.abc import Iterable
from typing import Literal

from step_datagen.shards import pack_ids
from step_datagen.tokenizer import Tokenizer

_MOST_WORDS = 300_000  # About 50 MB. Rarer words than these are nearly all seen only once.


class WordCache(dict[str, bytes]):
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self.id_bytes: Literal[2, 4] = 2 if len(tokenizer.vocabulary.pieces) <= 1 << 16 else 4
        self.control: set[str] = set()
        """Cached words that spell a control token."""
        self.inexact: set[str] = set()
        """Cached words that their ids do not spell, those in `control` included."""
        self.unknown: dict[str, int] = {}
        """How many unknown tokens a cached word has, if any."""

    def prepare(self, words: Iterable[str]) -> None:
        """Encode a unit's new words in one call. Only this call ever forgets words."""
        if len(self) > _MOST_WORDS:
            for table in (self, self.control, self.inexact, self.unknown):
                table.clear()
        self._learn(list(set(words).difference(self)))

    def __missing__(self, word: str) -> bytes:
        self._learn([word])
        return self[word]

    def _learn(self, words: list[str]) -> None:
        tokenizer = self._tokenizer
        for word, ids in zip(words, tokenizer.encode_words(words), strict=True):
            self[word] = pack_ids(ids, self.id_bytes)
            if tokenizer.is_control(word, ids):
                self.control.add(word)
                self.inexact.add(word)
            elif tokenizer.decode(ids) != word:
                self.inexact.add(word)
                if unknown := ids.count(tokenizer.unknown_id):
                    self.unknown[word] = unknown
