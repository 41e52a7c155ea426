"""Scoring all of SLOG, against decrypting and reading it."""

import time

from step_eval.metrics import score
from step_eval.tasks.catalog import TASKS
from step_eval.tasks.data_sets import DataFiles


def test_scoring_all_of_slog(benchmark, shared):
    start = time.perf_counter()
    golds = [example.target for example in TASKS["slog"].load(DataFiles(shared / "data")).test]
    loading = time.perf_counter() - start
    # The worst case: each answer is well-formed and wrong, so both scores read both trees.
    predictions = [f"x{gold}" for gold in golds]

    scores = benchmark.pedantic(score, ("slog", golds, predictions), rounds=3)

    assert (len(scores.correct), scores.values["lenient_accuracy"]) == (17000, 0)
    ratio = benchmark.stats["min"] / loading
    benchmark.extra_info["times_loading"] = ratio
    print(f"\nscoring {benchmark.stats['min']:.2f} s, loading {loading:.2f} s")
    assert ratio < 5
