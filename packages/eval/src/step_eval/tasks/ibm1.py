"""IBM Model 1: which source word each target symbol comes from."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_FLOOR = 1e-12  # for a word and a symbol that never met in training


class Ibm1:
    """Trained by EM from a uniform table. Position 0 of each source is the empty word, None."""

    def __init__(
        self, pairs: Sequence[tuple[Sequence[str], Sequence[str]]], iterations: int = 10
    ) -> None:
        entries: dict[tuple[str, str | None], int] = {}
        links: list[int] = []
        link_counts: list[int] = []
        for source, target in pairs:
            words = [None, *source]
            for symbol in target:
                links += [entries.setdefault((symbol, word), len(entries)) for word in words]
                link_counts.append(len(words))
        word_ids: dict[str | None, int] = {}
        word_of_entry = np.array([word_ids.setdefault(w, len(word_ids)) for _, w in entries])
        entry_of_link = np.array(links)
        symbol_of_link = np.repeat(np.arange(len(link_counts)), link_counts)

        table = np.ones(len(entries))
        for _ in range(iterations):
            weights = table[entry_of_link]
            posteriors = weights / np.bincount(symbol_of_link, weights)[symbol_of_link]
            counts = np.bincount(entry_of_link, posteriors)
            table = np.maximum(counts / np.bincount(word_of_entry, counts)[word_of_entry], _FLOOR)
        self._table: dict[tuple[str, str | None], float] = dict(
            zip(entries, table.tolist(), strict=True)
        )

    def probability(self, symbol: str, word: str | None) -> float:
        return self._table.get((symbol, word), _FLOOR)

    def posterior(self, symbol: str, source: Sequence[str]) -> NDArray[np.float64]:
        """For each source position, the probability that the symbol is aligned to it."""
        weights = np.array([self.probability(symbol, word) for word in (None, *source)])
        weights /= weights.sum()
        return weights
