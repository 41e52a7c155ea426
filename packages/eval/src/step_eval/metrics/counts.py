"""Corpus scores that follow from counts, which add up over the examples."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

References = Sequence[Sequence[str]]
"""For each example, its right answers."""


@dataclass(frozen=True)
class Counts:
    by_example: Sequence[Sequence[float]]
    scores_of: Callable[[list[float]], dict[str, float]]
    signatures: Mapping[str, str] = field(default_factory=dict)

    def scores(self) -> dict[str, float]:
        return self.scores_of(self._totals())

    def example_scores(self) -> dict[str, list[float]]:
        totals = self._totals()
        without = [
            self.scores_of([total - count for total, count in zip(totals, own, strict=True)])
            for own in self.by_example
        ]
        return {
            name: pseudo_values(value, [scores[name] for scores in without])
            for name, value in self.scores().items()
        }

    def _totals(self) -> list[float]:
        return [sum(column) for column in zip(*self.by_example, strict=True)]


def pseudo_values(score: float, without_each: Sequence[float]) -> list[float]:
    """The jackknife's value for each part of a corpus, from the score without that part.

    Their mean is the score, and varies between samples as the score does.
    """
    mean = fmean(without_each)
    return [score + (len(without_each) - 1) * (mean - value) for value in without_each]
