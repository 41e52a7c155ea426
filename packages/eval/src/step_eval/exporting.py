"""A copy of results that is fit to publish: no weights, no test text and no local path."""

import os
import re
from pathlib import Path

from msgspec.structs import replace

from step_datagen import StepError
from step_datagen.storage import staged_folder, write_json
from step_eval.heads.results import SUFFIX, read_result
from step_eval.heads.resuming import save_result
from step_eval.held_out import section
from step_eval.held_out.result import RESULT_FILE, read_held_out
from step_eval.runs.records import RECORD_FILE, Record, find_runs


def export_results(folder: str | os.PathLike[str], out: str | os.PathLike[str]) -> None:
    """Copy the records, analyses and figures under `folder` to the new folder `out`."""
    runs = list(find_runs(folder))
    analyses = {path: read_result(path) for path in Path(folder).rglob(f"*{SUFFIX}")}
    held_out = {path: read_held_out(path) for path in Path(folder).rglob(RESULT_FILE)}
    if not (runs or analyses or held_out):
        raise StepError(f"There are no finished results in {folder}.")
    if Path(out).resolve().is_relative_to(Path(folder).resolve()):
        raise StepError(f"--out {out} lies within {folder}, so a report would count all twice.")
    with staged_folder(out) as staging:

        def place(old: Path) -> Path:
            return staging / old.relative_to(folder)

        for home, record in runs:
            write_json(place(home) / RECORD_FILE, _without_text(record))
        for path, analysis in analyses.items():
            save_result(analysis, place(path.parent), path.name.removesuffix(SUFFIX))
        for path, result in held_out.items():
            section.save(result, place(path.parent))


def _without_text(record: Record) -> Record:
    model = record.model
    return replace(
        record,
        metric=re.split(r"[/\\]", record.metric)[-1],
        model=replace(model, source=model.name) if os.path.isabs(model.source) else model,
        sources=None,
        golds=None,
        other_golds=None,
        epochs=[replace(epoch, predictions=None) for epoch in record.epochs],
    )
