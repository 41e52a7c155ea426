"""Exact match by generalization case and by length."""

from collections.abc import Sequence

import numpy as np

from step_eval.metrics.bootstrap import RunScores
from step_eval.metrics.slog_cases import CASES
from step_eval.metrics.statistics import Summary
from step_eval.report.intervals import exact_match_of, exact_matches
from step_eval.report.paper import MODEL_OF_KIND, published
from step_eval.report.plots import BARS, EXACT_MATCH, PERCENT_LIMITS, dot_plot, line_plot
from step_eval.report.results import Result
from step_eval.report.section import Plot
from step_eval.runs.records import Record

_MOST_BINS, _EXAMPLES_IN_A_BIN = 5, 50


def case_plot(results: Sequence[Result]) -> Plot:
    scores = [f"accuracy/{case}" for case in CASES]
    series = {result.label: [result.summary(score) for score in scores] for result in results}
    hollow: dict[str, str] = {}
    for result in results:
        model = MODEL_OF_KIND[result.first.model.kind]
        hollow.setdefault(f"{model} (paper)", result.label)
        series[f"{model} (paper)"] = [published("slog", score)[model] for score in scores]
    return Plot(
        dot_plot([*CASES.values()], series, EXACT_MATCH, PERCENT_LIMITS, hollow),
        f"SLOG by generalization case. Ours are strict, the paper's lenient. {BARS}",
    )


def length_plot(results: Sequence[Result]) -> Plot:
    lengths = {
        example: length
        for record in results[0].records
        for example, length in zip(record.positions.test, record.lengths, strict=True)
    }.values()
    bins, labels = length_bins(list(lengths)), []
    for low, high in bins:
        count = sum(low <= length <= high for length in lengths)
        labels.append(f"{low}{f'–{high}' * (low < high)}\n({count:,} examples)")
    series = {
        result.label: [accuracy_at_length(result.records, *span) for span in bins]
        for result in results
    }
    return Plot(
        line_plot(labels, series, "Words in the source", EXACT_MATCH, PERCENT_LIMITS),
        f"{results[0].first.title}, by source length in bins of about equal size. {BARS}",
    )


def length_bins(lengths: Sequence[int]) -> list[tuple[int, int]]:
    """Two to five ranges, as many as leave each about 50 examples."""
    count = min(max(2, len(lengths) // _EXAMPLES_IN_A_BIN), _MOST_BINS)
    values, sizes = np.unique(lengths, return_counts=True)
    shares = np.cumsum(sizes) / len(lengths)
    ends = sorted({int(abs(shares - (n + 1) / count).argmin()) for n in range(count)})
    starts = [0, *(end + 1 for end in ends[:-1])]
    return [(int(values[a]), int(values[b])) for a, b in zip(starts, ends, strict=True)]


def accuracy_at_length(records: Sequence[Record], low: int, high: int) -> Summary | None:
    runs = []
    for record in records:
        lengths = np.array(record.lengths)
        inside = (low <= lengths) & (lengths <= high)
        examples = np.array(record.positions.test)[inside]
        runs.append(RunScores(examples, exact_matches(record)[inside]))
    return exact_match_of(runs)
