"""Accuracy by generalization case and by length."""

from collections.abc import Sequence

import numpy as np

from step_eval.metrics.slog_cases import CASES
from step_eval.metrics.statistics import Summary, ranged, summarize
from step_eval.report.paper import MODEL_OF_KIND, published
from step_eval.report.plots import dot_plot, line_plot
from step_eval.report.results import Result
from step_eval.report.section import Plot
from step_eval.runs.records import Record

_BINS = 7
_ACCURACY = "Strict accuracy (%)"
_LIMITS = (-3, 103)
_BARS = "Bars are 95% confidence intervals over the draws."


def case_plot(results: Sequence[Result]) -> Plot:
    scores = [f"accuracy/{case}" for case in CASES]
    series = {result.label: [result.summary(score) for score in scores] for result in results}
    hollow: dict[str, str] = {}
    for result in results:
        model = MODEL_OF_KIND[result.first.model.kind]
        hollow.setdefault(f"{model} (paper)", result.label)
        series[f"{model} (paper)"] = [published("slog", score)[model] for score in scores]
    return Plot(
        dot_plot([*CASES.values()], series, "Accuracy (%)", _LIMITS, hollow),
        f"SLOG by generalization case. Ours are strict, the paper's lenient. {_BARS}",
    )


def length_plot(results: Sequence[Result]) -> Plot:
    records = [record for result in results for record in result.records]
    bins = length_bins([length for record in records for length in record.lengths])
    labels = [f"{low}–{high}" if low < high else str(low) for low, high in bins]
    series = {
        result.label: [accuracy_at_length(result.records, *span) for span in bins]
        for result in results
    }
    return Plot(
        line_plot(labels, series, "Words in the source", _ACCURACY, _LIMITS),
        f"{results[0].first.title}, by source length in bins of about equal size. {_BARS}",
    )


def length_bins(lengths: Sequence[int]) -> list[tuple[int, int]]:
    quantiles = np.quantile(lengths, np.arange(1, _BINS + 1) / _BINS, method="inverted_cdf")
    highs = [int(high) for high in np.unique(quantiles)]
    return list(zip([min(lengths), *(high + 1 for high in highs)], highs, strict=False))


def accuracy_at_length(records: Sequence[Record], low: int, high: int) -> Summary | None:
    accuracies = []
    for record in records:
        lengths = np.array(record.lengths)
        if (inside := (low <= lengths) & (lengths <= high)).any():
            flags = [np.frombuffer(epoch.correct.encode(), "S1") for epoch in record.epochs]
            accuracies.append(100 * np.mean(np.stack(flags)[:, inside] == b"1"))
    return ranged(summarize(accuracies), "accuracy") if accuracies else None
