"""Scoring stored predictions again, so that one metric has scored all the runs of a task."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from step_datagen import StepError
from step_datagen.storage import write_json
from step_eval.metrics import LENIENT, METRICS, AnyMetric, Scores, score
from step_eval.metrics.own import metric_name
from step_eval.metrics.slog import accuracies_by_case
from step_eval.metrics.words import count_words
from step_eval.runs.records import RECORD_FILE, Epoch, Record
from step_eval.tasks.splits import Draw, Splits, count_duplicates, without_copies

_log = logging.getLogger(__name__)


def epoch_of(
    number: int,
    scores: Scores,
    cases: Sequence[str],
    predictions: list[str] | None,
) -> Epoch:
    values = dict(scores.values)
    if any(cases):
        values |= accuracies_by_case("accuracy", cases, scores.correct)
        values |= accuracies_by_case(LENIENT + "accuracy", cases, scores.lenient_correct)
    correct = "".join("1" if right else "0" for right in scores.correct)
    by_example = {
        name: [float(f"{value:.4g}") for value in own] for name, own in scores.by_example.items()
    }
    return Epoch(number, values, correct, predictions, by_example)


def rescore_runs(runs: Iterable[tuple[Path, Record]], metric: AnyMetric, splits: Splits) -> None:
    """Bring up to date those of these records that have this metric and these examples."""
    for folder, record in runs:
        if (record.metric, record.data_fingerprint) != (metric_name(metric), splits.fingerprint):
            continue
        if (new := rescored(record, metric, splits)) != record:
            write_json(folder / RECORD_FILE, new)
            chosen = " Its epoch stays the one that dev chose." if record.dev_accuracies else ""
            _log.info("Scored the predictions in %s again.%s", folder, chosen)


def rescored(record: Record, metric: AnyMetric, splits: Splits) -> Record:
    """The record as this metric and this release score it. One without its text stays as it is."""
    if record.sources is None or _is_current(record, metric):
        return record
    positions = without_copies(splits, record.positions)
    test = [splits.test_pool[position] for position in positions.test]
    references = splits.references(splits.test_pool, positions.test)
    row_of = {source: row for row, source in enumerate(record.sources)}
    rows = [row_of[example.source] for example in test]
    cases = [example.case for example in test]
    epochs: list[Epoch] = []
    for epoch in record.epochs:
        assert epoch.predictions is not None
        predictions = [epoch.predictions[row] for row in rows]
        scores = score(metric, references, predictions, by_example=True)
        if epochs and scores.headline not in epochs[0].scores:
            raise StepError(f"the metric must always return {scores.headline}, which it has first")
        scored = epoch_of(epoch.number, scores, cases, predictions)
        epochs.append(_with_doubts_of(epoch, rows, scored))
    return replace(
        record,
        **describe_test_set(splits, positions),
        epochs=epochs,
        signatures=scores.signatures,
        headline=scores.headline,
        lower_is_better=scores.lower_is_better,
    )


def describe_test_set(splits: Splits, positions: Draw, secret: bool = False) -> dict[str, Any]:
    """The fields of a record that follow from its examples."""
    train, test, dev = splits.examples(positions)
    references = splits.references(splits.test_pool, positions.test)
    others = [golds[1:] for golds in references]
    return {
        "positions": positions,
        "duplicates": count_duplicates(train, test, dev),
        "lengths": [count_words(example.source) for example in test],
        "sources": None if secret else [example.source for example in test],
        "golds": None if secret else [golds[0] for golds in references],
        "other_golds": others if any(others) and not secret else None,
    }


def _with_doubts_of(stored: Epoch, rows: Sequence[int], scored: Epoch) -> Epoch:
    """`scored`, with what the model itself said of these rows of `stored`."""
    cut, too_long = set(stored.cut), set(stored.too_long)
    probabilities = None
    if stored.probabilities:
        probabilities = [stored.probabilities[row] for row in rows]
    return replace(
        scored,
        probabilities=probabilities,
        cut=[new for new, old in enumerate(rows) if old in cut],
        too_long=[new for new, old in enumerate(rows) if old in too_long],
        marks={new: stored.marks[old] for new, old in enumerate(rows) if old in stored.marks},
    )


def _is_current(record: Record, metric: AnyMetric) -> bool:
    if any(epoch.by_example is None for epoch in record.epochs):
        return False
    if record.metric in METRICS:
        return True
    for epoch in record.epochs:  # A user's function may have changed, or anything that it reads.
        scores = score(metric, record.references(), epoch.predictions or ())
        stored = record.headline, record.lower_is_better, epoch.scores
        if (scores.headline, scores.lower_is_better, scores.values) != stored:
            return False
    return True
