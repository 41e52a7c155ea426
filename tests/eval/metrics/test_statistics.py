import pytest
from scipy import stats

from step_eval.metrics.statistics import Summary, summarize, t_test

OURS, BASELINE = [57.0, 59.5, 55.25, 60.0, 58.0], [56.0, 57.0, 55.5, 56.0, 57.5]


def test_summary_agrees_with_scipy():
    summary = summarize(OURS)
    assert (summary.deviation, summary.count) == (pytest.approx(stats.tstd(OURS)), 5)
    interval = stats.ttest_1samp(OURS, 0).confidence_interval()
    assert (summary.mean - summary.margin, summary.mean + summary.margin) == pytest.approx(interval)


def paired_test(ours, baseline):
    return t_test([a - b for a, b in zip(ours, baseline, strict=True)])


def test_paired_test_agrees_with_scipy():
    difference, p = paired_test(OURS, BASELINE)
    assert (difference.mean, p) == pytest.approx((1.55, stats.ttest_rel(OURS, BASELINE).pvalue))


def test_no_uncertainty_is_made_up():
    assert summarize([3]) == Summary(3.0, None, None, 1)
    assert paired_test([2], [1])[1] is None
    assert paired_test([2.1, 3.1], [1, 2])[1] is None
    assert paired_test([2, 3], [2, 3])[1] == 1
