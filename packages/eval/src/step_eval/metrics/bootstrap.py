"""A mean over runs and test examples, with its 95% interval and its test against zero.

The test examples are resampled with random weights (Rubin's Bayesian bootstrap), which all runs
share. Runs are too few for that. So each replicate adds a sample from Student's t, scaled to that
part of the runs' variance which their examples do not explain.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

REPLICATES = 4000
# Three runs often agree by chance. With a share of 1, intervals then cover as little as 92%.
_SHARE_EXPLAINED = 0.75
_WEIGHTS_AT_ONCE = 1 << 21

Floats = NDArray[np.float64]


class RunScores(NamedTuple):
    """One run's value for each of its test examples. Runs may share all, some or none of them."""

    examples: NDArray[np.int64]
    values: Floats


class Estimate(NamedTuple):
    low: float
    high: float
    p: float
    """Two-sided, against a mean of zero."""


def bootstrap(runs: Sequence[RunScores], extremes: tuple[float, float]) -> Estimate:
    """Half an example at each of the `extremes` joins the sample, as in Jeffreys' interval.

    Without them, ten right answers of ten would leave no doubt.
    """
    values = np.concatenate([run.values for run in runs])
    if (mean := float(values.mean())) < 0:  # So that A minus B mirrors B minus A exactly.
        mirror = [RunScores(run.examples, -run.values) for run in runs]
        low, high, p = bootstrap(mirror, (-extremes[1], -extremes[0]))
        return Estimate(-high, -low, p)
    examples = np.unique(np.concatenate([run.examples for run in runs]), return_inverse=True)[1]
    replicates = _resample_examples(examples, values, extremes)
    if len(runs) > 1:
        variance = _variance_of_runs(runs, examples, values)
        replicates += np.sqrt(variance / len(runs)) * _students_t(len(runs) - 1)
    low, high = map(float, np.quantile(replicates, [0.025, 0.975]))
    p = 2 * (1 + np.count_nonzero(replicates <= 0)) / (REPLICATES + 1) if mean > 1e-12 else 1.0
    return Estimate(min(low, mean), max(high, mean), min(float(p), 1.0))


def _resample_examples(
    examples: NDArray[np.int64], values: Floats, extremes: tuple[float, float]
) -> Floats:
    by_example = np.column_stack([np.bincount(examples, values), np.bincount(examples)])
    # Equal examples share one weight, since a sum of exponential weights is a gamma variate.
    kinds, sizes = np.unique(by_example.round(9), axis=0, return_counts=True)
    runs_each = by_example[:, 1].mean()
    kinds = np.vstack([kinds, [[runs_each * extreme, runs_each] for extreme in extremes]])
    shapes = np.append(sizes, [0.5, 0.5])
    random = np.random.RandomState(0)  # Unlike a Generator's, its numbers are fixed for good.
    parts = np.array_split(np.arange(REPLICATES), 1 + REPLICATES * len(kinds) // _WEIGHTS_AT_ONCE)
    sums = np.vstack([random.standard_gamma(shapes, (len(p), len(kinds))) @ kinds for p in parts])
    return sums[:, 0] / sums[:, 1]


def _variance_of_runs(
    runs: Sequence[RunScores], examples: NDArray[np.int64], values: Floats
) -> float:
    """That of the runs' means, less what resampling the examples covers already."""
    sizes = [len(run.values) for run in runs]
    shares = (values - values.mean()) / np.repeat(sizes, sizes)
    common = np.square(np.bincount(examples, shares)).sum() / len(runs)
    from_examples = (np.square(shares).sum() - common) / (len(runs) - 1)
    observed = np.var([run.values.mean() for run in runs], ddof=1)
    return max(0.0, float(observed - _SHARE_EXPLAINED * from_examples))


@cache
def _students_t(degrees: int) -> Floats:
    """Evenly spread quantiles, which have steadier tails than random samples."""
    from scipy.special import stdtrit

    quantiles: Floats = stdtrit(degrees, (np.arange(REPLICATES) + 0.5) / REPLICATES)
    return quantiles
