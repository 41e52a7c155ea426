"""From records to the bootstrap, and from the bootstrap to a table's cell."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from step_eval.metrics import LENIENT
from step_eval.metrics.bootstrap import Floats, RunScores, bootstrap
from step_eval.metrics.slog import GROUPS
from step_eval.metrics.statistics import Ranged
from step_eval.runs.records import Epoch, Record


def is_exact_match(score: str) -> bool:
    return score.removeprefix(LENIENT).partition("/")[0] == "accuracy"


def right_in(epoch: Epoch) -> Floats:
    """100 or 0 for each test example."""
    return np.where(np.frombuffer(epoch.correct.encode(), "S1") == b"1", 100.0, 0.0)


def exact_matches(record: Record) -> Floats:
    """For each test example, the percentage of the epochs that count in which it is right."""
    percentages: Floats = np.mean(list(map(right_in, record.epochs)), axis=0)
    return percentages


def example_scores(record: Record, score: str) -> RunScores | None:
    """Each test example's part in a run's score. Early records have that of exact match alone."""
    name, part = score, ""
    if record.cases:  # SLOG's scores are named like `accuracy/PP_3`.
        name, _, part = score.partition("/")
    if name == "accuracy":
        values = exact_matches(record)
    elif all(name in (epoch.by_example or ()) for epoch in record.epochs):
        values = np.mean([(epoch.by_example or {})[name] for epoch in record.epochs], axis=0)
    else:
        return None
    cases = GROUPS.get(part, [part])
    chosen = np.array([case in cases for case in record.cases or []]) if part else slice(None)
    # Values are rounded, and SLOG weighs its cases.
    values = values[chosen] + (record.score(score) - values[chosen].mean())
    return RunScores(np.array(record.positions.test)[chosen], values)


def with_bootstrap(
    summary: Ranged, runs: Sequence[RunScores], are_flags: bool, is_change: bool = False
) -> tuple[Ranged, float | None]:
    """The summary with the mean and the interval of these runs' examples, and the p against 0."""
    values = np.concatenate([run.values for run in runs])
    if not are_flags and len(np.unique(np.concatenate([run.examples for run in runs]))) < 2:
        return replace(summary, margin=None), None
    least, most = (0.0, 100.0) if are_flags else (float(values.min()), float(values.max()))
    if is_change:
        least, most = min(least, -most), max(most, -least)
    low, high, p = bootstrap(runs, (least, most))
    mean = round(float(values.mean()), 10)  # Folds weigh as much as they have examples.
    return replace(summary, mean=mean, margin=(high - low) / 2, interval=(low, high)), p
