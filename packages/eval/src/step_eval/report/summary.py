"""What a report opens with: who is best on what, by how much, how surely, and at what cost."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from statistics import fmean

from step_eval.report.results import Result, Results
from step_eval.report.score_tables import score_name
from step_eval.report.section import Cell, PValue, Table
from step_eval.report.table_formats import cell_parts
from step_eval.runs.records import Record
from step_eval.runs.search import SEARCH

SHIPPED_COSTS = {"4c3f1222b4bc0147": (70_200, 7_042.0), "67da470df606e9c5": (108_600, 10_949.0)}
"""By a model's fingerprint, the instances and seconds of all its stages of pre-training.

A model in the package has no training log. That of `step-small` is the study's `short` and `long`.
`step-small-2` adds 38,400 instances in 3,907 seconds.
"""

_SURE = 0.05


def verdicts(by_task: Results) -> Iterator[str]:
    """A short paragraph for each task."""
    return (_verdict(results) for task, results in by_task.items() if task != SEARCH.name)


def cost_table(by_task: Results) -> Table | None:
    by_model: dict[tuple[str, str], list[Record]] = {}
    for result in (result for results in by_task.values() for result in results):
        by_model.setdefault((result.label, result.first.model.fingerprint), []).extend(
            result.records
        )
    rows: list[list[Cell]] = []
    for (label, _), records in by_model.items():
        model, times = records[0].model, [r.seconds for r in records if r.seconds is not None]
        cost = model.pretraining or SHIPPED_COSTS.get(model.fingerprint)
        instances, seconds = cost or (None, None)
        tuning = _duration(fmean(times) if times else None)
        rows.append([label, model.parameters, model.kind, instances, _duration(seconds), tuning])
    columns = ["Model", "Parameters", "Pre-training", "Instances", "Time", "Time of a fine-tuning"]
    note = "Times are those of the training steps, in h:mm:ss, on whatever machine took them."
    return Table("Size and cost", columns, rows, [note]) if rows else None


def _verdict(results: Sequence[Result]) -> str:
    overlap = next((result.overlap for result in results if result.overlap), None)
    caveat = f" The examples overlap, so new ones may score worse: {overlap}." if overlap else ""
    return _comparison(results) + caveat


def _comparison(results: Sequence[Result]) -> str:
    best, *others = sorted(results, key=lambda result: result.rank)
    score = best.first.headline
    value, _, interval = cell_parts(best.summary(score))
    name = "exact match" if score == "accuracy" else score_name(best, score)
    start = f"{best.first.title}, by {name}: {best.label}"
    within = f" (95% interval {interval})" if interval else ""
    if not others:
        return f"{start} scores {value}{within}. There is no other model to compare it with."
    second = others[0]
    if best.rank == second.rank:
        return f"{start} and {second.label} tie at {value}{within}."
    theirs = cell_parts(second.summary(score))[0]
    start += f" is best with {value}{within}, against {theirs} for {second.label}."
    if second.first.headline != score or not (pairs := best.paired_with(second)):
        return f"{start} They share no draw, so the difference is not tested."
    difference, p = best.against(second, score)
    lead, _, interval = cell_parts(difference)
    over = f"{len(pairs)} {'fold' if best.first.protocol.folds else 'draw'}{'s' * (len(pairs) > 1)}"
    if p is None:
        return f"{start} The difference is {lead} over {over}, which is too little to test it."
    if best.covers_examples(score) and second.covers_examples(score):
        examples = {example for record, _ in pairs for example in record.positions.test}
        over = f"{len(examples):,} test examples and {over}"
    caveat = " One draw does not show how far other seeds differ." * (len(pairs) == 1)
    return (
        f"{start} Over {over} the difference is {lead}, with a 95% interval of {interval}. "
        f"{_how_sure(p)}.{caveat}"
    )


def _how_sure(p: float) -> str:
    shown = cell_parts(PValue(p))[0]
    verdict = "That is unlikely to be chance" if p < _SURE else "That could be chance"
    return f"{verdict} (p {shown if shown.startswith('<') else f'= {shown}'})"


def _duration(seconds: float | None) -> str | None:
    return None if seconds is None else str(timedelta(seconds=round(seconds)))
