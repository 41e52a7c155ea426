"""What a report opens with: who is best on what, by how much, how surely, and at what cost."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from pathlib import Path
from statistics import fmean

from step_eval.metrics.statistics import sign_test
from step_eval.report.learning_curve import curve_place
from step_eval.report.results import Result, results_by_task
from step_eval.report.score_tables import score_name
from step_eval.report.section import Cell, PValue, Table
from step_eval.report.table_formats import cell_parts
from step_eval.runs.records import Record
from step_eval.runs.search import SEARCH

Runs = Iterable[tuple[Path, Record]]

_SURE = 0.05


def verdicts(runs: Runs) -> Iterator[str]:
    """A short paragraph for each task."""
    tasks = [results for task, results in results_by_task(runs).items() if task != SEARCH.name]
    return map(_verdict, sorted(tasks, key=lambda results: curve_place(results[0].first)))


def cost_table(runs: Runs) -> Table | None:
    by_model: dict[tuple[str, str], list[Record]] = {}
    for result in (result for results in results_by_task(runs).values() for result in results):
        by_model.setdefault((result.label, result.first.model.fingerprint), []).extend(
            result.records
        )
    rows: list[list[Cell]] = []
    for (label, _), records in by_model.items():
        model, times = records[0].model, [r.seconds for r in records if r.seconds is not None]
        instances, seconds = model.pretraining or (None, None)
        tuning = _duration(fmean(times) if times else None)
        rows.append([label, model.parameters, model.kind, instances, _duration(seconds), tuning])
    columns = ["Model", "Parameters", "Pre-training", "Instances", "Time", "Time of a fine-tuning"]
    note = "Times are those of the training steps, in h:mm:ss, on whatever machine took them."
    return Table("Size and cost", columns, rows, [note]) if rows else None


def _verdict(results: Sequence[Result]) -> str:
    best, *others = sorted(results, key=lambda result: result.rank)
    score = best.first.headline
    value = cell_parts(best.summary(score))[0]
    start = f"{best.first.title}, by {score_name(best, score)}: {best.label}"
    if not others:
        return f"{start} scores {value}. There is no other model to compare it with."
    second = others[0]
    if best.rank == second.rank:
        return f"{start} and {second.label} tie at {value}."
    start += (
        f" is best with {value}, against {cell_parts(second.summary(score))[0]} for {second.label}."
    )
    if second.first.headline != score or not (pairs := best.paired_with(second)):
        return f"{start} They share no draw, so the difference is not tested."
    difference, p = best.against(second, score)
    lead, _, interval = cell_parts(difference)
    if p is not None:
        return (
            f"{start} Over {len(pairs)} draws the difference is {lead}, with a 95% interval of "
            f"{interval}. {_how_sure(p)}."
        )
    if len(pairs) > 1:
        return f"{start} The difference is {lead} in each of {len(pairs)} draws."
    if score != "accuracy":
        return f"{start} The difference is {lead}, in one draw. Add --draws to test it."
    p = sign_test(*(record.epochs[-1].correct for record in pairs[0]))
    return (
        f"{start} The difference is {lead}, in one draw. {_how_sure(p)}, by a test over the "
        "examples, which does not cover other seeds."
    )


def _how_sure(p: float) -> str:
    shown = cell_parts(PValue(p))[0]
    verdict = "That is unlikely to be chance" if p < _SURE else "That could be chance"
    return f"{verdict} (p {shown if shown.startswith('<') else f'= {shown}'})"


def _duration(seconds: float | None) -> str | None:
    return None if seconds is None else str(timedelta(seconds=round(seconds)))
