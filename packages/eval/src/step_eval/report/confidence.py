"""Exact match against the share of inputs that are answered, the most confident first."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from step_eval.metrics.bootstrap import RunScores
from step_eval.metrics.statistics import Summary
from step_eval.report.intervals import exact_match_of, right_in
from step_eval.report.plots import BARS, EXACT_MATCH, PERCENT_LIMITS, line_plot
from step_eval.report.results import Result
from step_eval.report.section import Block, Cell, Plot, Table, Threshold
from step_eval.runs.records import Record

_PERCENTAGES = (10, 25, 50, 75, 90, 100)
_NOTE = (
    "Answered: the percentage of test outputs whose probability, as `predict --json` gives it, is "
    "at least the threshold. The outputs are those of each run's last epoch that counts, pooled."
)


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
    yield Table(title, ["Model", "Threshold", "Answered", "Exact match"], rows, [_NOTE])
    if not results[0].first.curve:
        labels, axis = list(map(str, _PERCENTAGES)), "Inputs answered, at least (%)"
        yield Plot(line_plot(labels, series, axis, EXACT_MATCH, PERCENT_LIMITS), f"{title}. {BARS}")


def _exact_match_from(threshold: float, records: Sequence[Record]) -> Summary | None:
    runs = []
    for record in records:
        answered = np.array(record.epochs[-1].probabilities) >= threshold
        examples = np.array(record.positions.test)[answered]
        runs.append(RunScores(examples, right_in(record.epochs[-1])[answered]))
    return exact_match_of(runs)
