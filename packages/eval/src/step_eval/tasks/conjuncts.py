"""Sorts the conjuncts of ATIS forms by their alignment with the question (the paper's A.1)."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from step_eval.metrics.atis import UNORDERED, read_prefix

_FLOOR = 1e-12  # for a word and a symbol that never met in training


class Ibm1:
    """IBM Model 1: which source word each target symbol comes from.

    Trained by EM from a uniform table. Position 0 of each source is the empty word, None.
    """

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


def train_aligner(pairs: Iterable[tuple[str, str]]) -> Ibm1:
    """Brackets come from no word, so they are left out."""
    return Ibm1(
        [
            (question.split(), [symbol for symbol in form.split() if symbol not in ("(", ")")])
            for question, form in pairs
        ]
    )


def sort_conjuncts(question: str, form: str, aligner: Ibm1) -> str:
    """Order each intersection's arguments by the sum of their symbols' expected positions."""
    words = question.split()
    positions = np.arange(len(words) + 1)

    def build(symbol: str, arguments: list[tuple[float, str]]) -> tuple[float, str]:
        if symbol == "intersection":
            # Rounded, so that a tie is a tie on every machine.
            arguments = sorted(arguments, key=lambda argument: round(argument[0], 6))
        of_symbol = float(aligner.posterior(symbol, words) @ positions)
        text = " ".join([symbol, *(argument for _, argument in arguments)])
        total = of_symbol + sum(position for position, _ in arguments)
        return total, f"( {text} )" if symbol in UNORDERED else text

    tree = read_prefix(form, build)
    return form if tree is None else tree[1]
