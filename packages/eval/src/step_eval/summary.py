"""Statistics over draws: means with their uncertainty, and a paired test."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean, stdev

import msgspec
from scipy.special import stdtr, stdtrit


class Summary(msgspec.Struct, frozen=True):
    """What is unknown is None: one value has neither a deviation nor an interval."""

    mean: float
    deviation: float | None = None
    """The sample standard deviation."""
    margin: float | None = None
    """Half the width of the mean's 95% confidence interval, by Student's t."""
    count: int | None = None


def summarize(values: Iterable[float]) -> Summary:
    sample = [float(value) for value in values]
    if len(sample) == 1:
        return Summary(sample[0], count=1)
    deviation = stdev(sample)
    margin = float(stdtrit(len(sample) - 1, 0.975)) * deviation / math.sqrt(len(sample))
    return Summary(fmean(sample), deviation, margin, len(sample))


def paired_test(ours: Sequence[float], baseline: Sequence[float]) -> tuple[Summary, float | None]:
    """The differences, and the p of a two-sided paired t-test.

    There is no p for one pair, nor for differences that are all the same and not zero.
    """
    differences = summarize(a - b for a, b in zip(ours, baseline, strict=True))
    if differences.deviation is None:
        return differences, None
    if differences.deviation < 1e-9:
        return differences, 1.0 if abs(differences.mean) < 1e-9 else None
    t = differences.mean / differences.deviation * math.sqrt(len(ours))
    return differences, float(2 * stdtr(len(ours) - 1, -abs(t)))
