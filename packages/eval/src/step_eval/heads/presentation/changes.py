"""The changes under masking, grouped and scaled as tables and plots show them."""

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
    return {name: own.comparison for name, own in result.relations.items() if own.comparison}


def by_task(result: SyntheticResult) -> dict[str, Comparison]:
    numbered = enumerate((task.comparison for task in result.tasks), 1)
    return {f"Task {number}": own for number, own in numbered if own.heads}


def runs_by_task(result: TasksResult) -> dict[str, list[Comparison]]:
    tasks: dict[str, list[Comparison]] = {}
    for run in result.runs.values():
        tasks.setdefault(run.task, []).append(run.comparison)
    return tasks


def scale_of(measure: str) -> int:
    """Tables show one decimal, which would hide most changes in nats."""
    return 1000 if measure == "loss" else 1


def change_in(comparison: Comparison, condition: Condition, measure: str) -> Summary | None:
    if (change := comparison.changes.get(condition, {}).get(measure)) is None:
        return None
    scale = scale_of(measure)
    return Summary(scale * change.mean, margin=change.margin and scale * change.margin)


def changes_in(
    comparisons: Iterable[Comparison], condition: Condition, measure: str
) -> list[float]:
    return [own.mean for c in comparisons if (own := change_in(c, condition, measure))]
