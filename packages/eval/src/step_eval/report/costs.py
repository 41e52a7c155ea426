"""The report's tables of what each model is: its size, its stages of training and their cost."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta
from statistics import fmean

from step_eval.report.results import Results
from step_eval.report.section import Cell, Table
from step_eval.runs.records import ModelIdentity, Record

SHIPPED_COSTS = {"4c3f1222b4bc0147": (70_200, 7_042.0), "67da470df606e9c5": (108_600, 10_949.0)}
"""By their fingerprints, the instances and seconds of `step-small` and of `step-small-2`.

Records that list no stages have no cost for these two.
"""

_TIMES = "Times are those of the training steps, in h:mm:ss, on whatever machine took them."
_STAGE_KINDS = {"pretrain": "pre-training", "finetune": "fine-tuning"}


def cost_tables(by_task: Results) -> Iterator[Table]:
    records_by_model: dict[tuple[str, str], list[Record]] = defaultdict(list)
    for results in by_task.values():
        for result in results:
            records_by_model[result.label, result.first.model.fingerprint] += result.records
    totals: list[list[Cell]] = []
    stages: list[list[Cell]] = []
    for (label, _), records in records_by_model.items():
        model = max((record.model for record in records), key=lambda model: len(model.stages))
        totals.append(_total_row(label, model, records))
        if len(model.stages) > 1:
            stages += _stage_rows(label, model)
    if totals:
        columns = ["Model", "Parameters", "Pre-training", "Instances", "Time"]
        if any(row[-1] for row in totals):
            yield Table("Size and cost", [*columns, "Time of a fine-tuning"], totals, [_TIMES])
        else:  # Saved models were fine-tuned elsewhere.
            yield Table("Size and cost", columns, [row[:-1] for row in totals], [_TIMES])
    if stages:
        columns = ["Model", "Stage", "Kind", "Instances", "Time"]
        note = (
            "Each stage went on from the one above it. Those that made a model of the package "
            "come first. A pair is an instance in each epoch."
        )
        yield Table("Stages of training", columns, stages, [note])


def duration(seconds: float | None) -> str | None:
    return None if seconds is None else str(timedelta(seconds=round(seconds)))


def _total_row(label: str, model: ModelIdentity, records: list[Record]) -> list[Cell]:
    cost = model.pretraining or SHIPPED_COSTS.get(model.fingerprint)
    instances, seconds = cost or (None, None)
    times = [record.seconds for record in records if record.seconds is not None]
    tuning = duration(fmean(times)) if times else None
    return [label, model.parameters, model.kind, instances, duration(seconds), tuning]


def _stage_rows(label: str, model: ModelIdentity) -> Iterator[list[Cell]]:
    for stage in model.stages:
        kind = _STAGE_KINDS.get(stage.command, stage.command)
        yield [label, stage.name or "unnamed", kind, stage.instances, duration(stage.seconds)]
