"""Scores by training examples, generalization case, length, confidence and marks."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from step_eval.metrics.bootstrap import Floats, RunScores
from step_eval.metrics.slog import CASES
from step_eval.metrics.statistics import Ranged, Summary
from step_eval.report.intervals import exact_matches, right_in, with_bootstrap
from step_eval.report.paper import MODEL_OF_KIND, published
from step_eval.report.plots import BARS, EXACT_MATCH, PERCENT_LIMITS, dot_plot, line_plot
from step_eval.report.results import Result
from step_eval.report.score_tables import mark_notes, marked_label, score_name
from step_eval.report.section import Block, Cell, Plot, Table, Threshold
from step_eval.runs.records import Epoch, Record

_MOST_BINS = 5
_EXAMPLES_IN_A_BIN = 50
_PERCENTAGES = (10, 25, 50, 75, 90, 100)
_PROBABLE = 0.8
_MARKS_NOTE = (
    "An output is marked if it does something to its source that no training target did. A "
    "model's runs are counted together."
)
_CONFIDENCE_NOTE = (
    "Answered: the percentage of test outputs whose probability, as `predict --json` gives it, is "
    "at least the threshold. A model's runs are counted together. The first rows have the "
    "fewest examples, so read their intervals."
)


def learning_curve(points: Sequence[Sequence[Result]]) -> Iterator[Block]:
    """`points` has the models' results for each number of examples."""
    first = points[0][0].first
    sizes = [f"{len(p[0].first.positions.train):,}" for p in points]
    name = score_name(points[0][0], first.headline)
    series: dict[str, list[Summary | None]] = {}
    for place, results in enumerate(points):
        for result in results:
            row = series.setdefault(result.label, [None] * len(points))
            row[place] = result.summary(first.headline)
    title = f"{first.curve}: {name} by the number of training examples"
    shown = [result for results in points for result in results]
    rows: list[list[Cell]] = []
    for label, row in series.items():
        rows.append([marked_label(*(result for result in shown if result.label == label)), *row])
    yield Table(title, ["Model", *sizes], rows, mark_notes(shown), intervals=False)
    yield Plot(line_plot(sizes, series, "Training examples", name), f"{title}. {BARS}")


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
    bins = length_bins(list(lengths))
    labels = []
    for low, high in bins:
        count = sum(low <= length <= high for length in lengths)
        span = f"{low}–{high}" if low < high else str(low)
        labels.append(f"{span}\n({count:,} examples)")
    series = {
        result.label: [accuracy_at_length(result.records, low, high) for low, high in bins]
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
    inside = [[low <= length <= high for length in record.lengths] for record in records]
    return _share_among(records, inside, exact_matches)


def confidence_blocks(results: Sequence[Result]) -> Iterator[Block]:
    """A table and a plot, of those runs that have recorded probabilities."""
    rows: list[list[Cell]] = []
    series: dict[str, list[Summary | None]] = {}
    for result in results:
        if not (records := [r for r in result.records if r.epochs[-1].probabilities]):
            continue
        pooled = np.sort(np.concatenate([r.epochs[-1].probabilities or () for r in records]))[::-1]
        thresholds = [float(pooled[math.ceil(len(pooled) * p / 100) - 1]) for p in _PERCENTAGES]
        scores = {threshold: _exact_match_from(threshold, records) for threshold in thresholds}
        series[result.label] = [scores[threshold] for threshold in thresholds]
        for threshold, score in scores.items():
            answered = 100 * float(np.mean(pooled >= threshold))
            rows.append([result.label, Threshold(threshold), answered, score])
    if not rows:
        return
    title = f"{results[0].first.title}, most confident first"
    yield Table(title, ["Model", "Threshold", "Answered", "Exact match"], rows, [_CONFIDENCE_NOTE])
    if not results[0].first.curve:
        labels = list(map(str, _PERCENTAGES))
        axis = "Inputs answered, at least (%)"
        yield Plot(line_plot(labels, series, axis, EXACT_MATCH, PERCENT_LIMITS), f"{title}. {BARS}")


def marks_table(results: Sequence[Result]) -> Iterator[Table]:
    """How often marked and unmarked outputs are wrong, for the models that have marked any."""
    rows: list[list[Cell]] = []
    for result in results:
        epochs = [record.epochs[-1] for record in result.records]
        if not any(epoch.marks for epoch in epochs):
            continue
        by_run = list(map(_groups_by_marks, epochs))
        for name in dict.fromkeys(name for groups in by_run for name in groups):
            chosen = [groups.get(name, []) for groups in by_run]
            wrong = _share_among(result.records, chosen, lambda r: 100 - right_in(r.epochs[-1]))
            rows.append([result.label, name, sum(map(sum, chosen)), wrong])
    if rows:
        title = f"{results[0].first.title}, marked outputs"
        yield Table(title, ["Model", "Outputs", "Number", "Wrong (%)"], rows, [_MARKS_NOTE])


def _groups_by_marks(epoch: Epoch) -> dict[str, list[bool]]:
    """For each row of the table, which outputs belong to it."""
    kinds = [{mark.kind for mark in epoch.marks.get(row, ())} for row in range(len(epoch.correct))]
    probable = [probability > _PROBABLE for probability in epoch.probabilities or ()]
    both = list(zip(map(bool, kinds), probable, strict=False))
    above = f"with a probability above {_PROBABLE}"
    groups = {
        "Unmarked": [not own for own in kinds],
        "Marked": [bool(own) for own in kinds],
        f"Unmarked, {above}": [is_probable and not marked for marked, is_probable in both],
        f"Marked, {above}": [is_probable and marked for marked, is_probable in both],
    }
    for kind in sorted(set().union(*kinds)):
        groups[f"Marked as {kind.replace('_', ' ')}"] = [kind in own for own in kinds]
    return groups


def _exact_match_from(threshold: float, records: Sequence[Record]) -> Summary | None:
    answered = [[p >= threshold for p in r.epochs[-1].probabilities or ()] for r in records]
    return _share_among(records, answered, lambda record: right_in(record.epochs[-1]))


def _share_among(
    records: Sequence[Record], chosen: list[list[bool]], values_of: Callable[[Record], Floats]
) -> Summary | None:
    """The mean of percentages over a part of the test set, in which a run may have no example."""
    runs = [
        RunScores(np.array(record.positions.test)[flags], values_of(record)[flags])
        for record, flags in zip(records, chosen, strict=True)
        if any(flags)
    ]
    return with_bootstrap(Ranged(0.0, low=0.0, high=100.0), runs, True)[0] if runs else None
