"""The intervals on simulated scores, whose true means are known."""

import numpy as np
import pytest
from sacrebleu import BLEU
from scipy import stats

from step_eval.metrics import score
from step_eval.metrics.bootstrap import RunScores, bootstrap

TRIALS, LEAD = 400, 0.3


def simulated_runs(rng, runs, examples, spread, are_folds, is_difference):
    """An answer is right if the example's ease, the run's luck and some noise add up to over 0."""
    ease, places = rng.normal(size=examples), np.arange(examples)

    def answers(skill):
        luck, noise = spread * rng.normal(size=(runs, 1)), rng.normal(size=(runs, examples))
        return 100.0 * (skill + ease + luck + 0.7 * noise > 0)

    values = answers(LEAD) - answers(0) if is_difference else answers(LEAD)
    parts = [places[run::runs] if are_folds else places for run in range(runs)]
    return [RunScores(part, own[part]) for part, own in zip(parts, values, strict=True)]


@pytest.mark.parametrize("is_difference", [False, True])
@pytest.mark.parametrize(
    ("runs", "examples", "spread", "are_folds"),
    [
        pytest.param(1, 60, 0, False, id="one draw"),
        pytest.param(3, 200, 0, False, id="the examples decide"),
        pytest.param(3, 200, 0.1, False, id="both matter"),
        pytest.param(3, 200, 0.4, False, id="the draws decide"),
        pytest.param(10, 100, 0.15, False, id="ten draws"),
        pytest.param(5, 60, 0.1, True, id="five folds"),
    ],
)
def test_the_interval_covers_the_truth_about_95_times_in_100(
    runs, examples, spread, are_folds, is_difference
):
    rng = np.random.RandomState(1)
    truth = 100 * stats.norm.cdf(LEAD / np.sqrt(1.49 + spread**2)) - 50 * is_difference
    covered = 0
    for _ in range(TRIALS):
        sample = simulated_runs(rng, runs, examples, spread, are_folds, is_difference)
        low, high, p = bootstrap(sample, (-100 * is_difference, 100))
        covered += low <= truth <= high
        assert (p < 0.05) == (not low <= 0 <= high) or abs(p - 0.05) < 0.01
    assert 0.92 <= covered / TRIALS <= 0.98


@pytest.mark.parametrize("right", [0, 3, 10])
def test_one_runs_exact_match_gets_jeffreys_interval(right):
    low, high, _ = bootstrap([RunScores(np.arange(10), 100.0 * (np.arange(10) < right))], (0, 100))
    wanted = 100 * stats.beta(right + 0.5, 10.5 - right).ppf([0.025, 0.975])
    assert (low, high) == pytest.approx(wanted, abs=1.5)


def test_two_examples_decide_nothing_and_the_order_of_the_models_does_not_matter():
    wins = bootstrap([RunScores(np.arange(2), np.full(2, 100.0))], (-100, 100))
    losses = bootstrap([RunScores(np.arange(2), np.full(2, -100.0))], (-100, 100))
    assert wins.p == losses.p > 0.05 and (wins.low, wins.high) == (-losses.high, -losses.low)


def test_the_interval_of_bleu_is_that_of_sacrebleus_bootstrap():
    rng = np.random.RandomState(0)
    golds = [rng.randint(50, size=rng.randint(4, 20)) for _ in range(150)]
    outputs = [gold * (rng.rand(len(gold)) > rng.rand() / 2) for gold in golds]
    golds, outputs = ([" ".join(map(str, row)) for row in rows] for rows in (golds, outputs))
    scores = score("bleu", golds, outputs, by_example=True)
    values = np.array(scores.by_example["bleu"])
    assert values.mean() == pytest.approx(scores.values["bleu"])
    low, high, _ = bootstrap([RunScores(np.arange(150), values)], (values.min(), values.max()))
    theirs = BLEU().corpus_score(outputs, [golds], n_bootstrap=1000)
    assert (high - low) / 2 == pytest.approx(theirs._ci, rel=0.12)
