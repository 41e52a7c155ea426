"""Statistics over draws: means with their uncertainty, and a paired test."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean, stdev

import msgspec

T_INTERVALS = (
    "Intervals are cut off at the ends of a score's range. From equal values one has no width."
)


class Summary(msgspec.Struct, frozen=True):
    """A mean with its uncertainty. One value has no standard deviation and no interval."""

    mean: float
    deviation: float | None = None
    """The sample standard deviation."""
    margin: float | None = None
    """Half the width of the mean's 95% confidence interval, by Student's t."""
    count: int | None = None


class Ranged(Summary, frozen=True):
    """A summary as it is shown: its interval stays within the range of its score."""

    low: float | None = None
    high: float | None = None
    digits: int = 1
    interval: tuple[float, float] | None = None
    """The bootstrap's, which covers the test examples too. `margin` is then half its width."""


def ranged(summary: Summary | None, measure: str, is_change: bool = False) -> Ranged | None:
    """The summary of a measure, or of a change in it. Only TER and the loss have no upper end."""
    if summary is None:
        return None
    high = None if measure.endswith(("ter", "loss")) else 100.0
    low: float | None = 0.0
    if is_change:
        low = None if high is None else -high
    return Ranged(summary.mean, summary.deviation, summary.margin, summary.count, low, high)


def interval_of(summary: Summary) -> tuple[float, float]:
    margin = summary.margin or 0
    low, high = summary.mean - margin, summary.mean + margin
    if isinstance(summary, Ranged):
        low, high = summary.interval or (low, high)
        low = low if summary.low is None else max(low, summary.low)
        high = high if summary.high is None else min(high, summary.high)
    return low, high


def summarize(values: Iterable[float]) -> Summary:
    sample = [float(value) for value in values]
    if len(sample) == 1:
        return Summary(sample[0], count=1)
    deviation = stdev(sample)
    margin = _t_quantile(len(sample)) * deviation / math.sqrt(len(sample))
    return Summary(fmean(sample), deviation, margin, len(sample))


def t_test(differences: Sequence[float]) -> tuple[Summary, float | None]:
    """The summary of paired differences, and the two-sided p of their mean against zero.

    There is no p for one pair, nor for differences that are all the same and not zero.
    """
    summary = summarize(differences)
    if summary.deviation is None:
        return summary, None
    if summary.deviation < 1e-9:
        return summary, 1.0 if abs(summary.mean) < 1e-9 else None
    from scipy.stats import ttest_1samp

    return summary, float(ttest_1samp(differences, 0).pvalue)


class RatioSums(msgspec.Struct):
    """Running sums for a mean over units, such as tokens, that come in independent groups."""

    by_draw: list[float]
    count: int = 0
    units: float = 0.0
    squared_units: float = 0.0
    squared_values: float = 0.0
    products: float = 0.0

    def add(self, values: Sequence[float], units: float) -> None:
        """One group's total in each draw."""
        self.by_draw = [total + new for total, new in zip(self.by_draw, values, strict=True)]
        value = fmean(values)
        self.count += 1
        self.units += units
        self.squared_units += units**2
        self.squared_values += value**2
        self.products += value * units

    def summary(self) -> Summary:
        """The interval allows for the choice of groups and for the choice of draws."""
        draws = summarize(total / self.units for total in self.by_draw)
        mean = draws.mean
        count = self.count
        if count < 2:
            return Summary(mean, count=count)
        residuals = self.squared_values - 2 * mean * self.products + mean**2 * self.squared_units
        error = math.sqrt(max(residuals, 0) * count / (count - 1)) / self.units
        margin = math.hypot(_t_quantile(count) * error, draws.margin or 0)
        return Summary(mean, margin=margin, count=count)


def _t_quantile(count: int) -> float:
    from scipy.special import stdtrit  # Late, because `--help` imports `Summary`.

    return float(stdtrit(count - 1, 0.975))
