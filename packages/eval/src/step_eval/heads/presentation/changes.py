"""The changes under masking, grouped as tables and plots show them."""

from collections.abc import Iterable

from step_eval.heads.results import (
    Comparison,
    Condition,
    MaskResult,
    SyntheticResult,
    TasksResult,
)
from step_eval.metrics.statistics import Summary

CONDITIONS: dict[Condition, str] = {
    "masked": "Look-up heads",
    "random": "Random heads",
    "other": "Other look-up heads",  # last, so that no colour changes where it is missing
}
MEASURES = {"accuracy": "accuracy", "bleu": "BLEU", "ter": "TER", "f1": "F", "loss": "loss"}
INTERVALS = "95% intervals over the instances and, for a control, also over its draws."


def by_relation(result: MaskResult) -> dict[str, Comparison]:
    return {name: r.comparison for name, r in result.relations.items() if r.comparison}


def by_task(result: SyntheticResult) -> dict[str, Comparison]:
    numbered = enumerate((task.comparison for task in result.tasks), 1)
    return {f"Task {number}": compared for number, compared in numbered if compared.heads}


def runs_by_task(result: TasksResult) -> dict[str, list[Comparison]]:
    tasks: dict[str, list[Comparison]] = {}
    for run in result.runs.values():
        tasks.setdefault(run.task, []).append(run.comparison)
    return tasks


def change_in(comparison: Comparison, condition: Condition, measure: str) -> Summary | None:
    change = comparison.changes.get(condition, {}).get(measure)
    return change and Summary(change.mean, margin=change.margin)


def changes_in(
    comparisons: Iterable[Comparison], condition: Condition, measure: str
) -> list[float]:
    return [change.mean for c in comparisons if (change := change_in(c, condition, measure))]
