"""A copy of results that is fit to publish: no weights, no test text and no local path."""

import os
import re
from pathlib import Path

from msgspec.structs import replace

from step_datagen import StepError
from step_datagen.storage import Paths, one_or_many, staged_folder, write_json
from step_eval.heads.results import SUFFIX, read_result
from step_eval.heads.resuming import save_result
from step_eval.held_out import section
from step_eval.held_out.result import RESULT_FILE, read_held_out
from step_eval.runs.records import RECORD_FILE, Record, find_runs


def export_results(folders: Paths, out: str | os.PathLike[str]) -> None:
    """Copy the records, analyses and figures under `folders` to the new folder `out`.

    Of several folders, each becomes a subfolder of its own name.
    """
    sources = list(dict.fromkeys(Path(os.path.abspath(f)) for f in one_or_many(folders)))
    names = [source.name for source in sources]
    for source in sources:
        if names.count(source.name) > 1:
            raise StepError(f"Two folders are called {source.name}. Export the one that has both.")
        for other in [Path(out), *sources]:
            if other is not source and other.resolve().is_relative_to(source.resolve()):
                raise StepError(f"{other} lies within {source}, so a report would count all twice.")
    with staged_folder(out) as staging:
        for source in sources:
            _copy_results(source, staging / source.name if len(sources) > 1 else staging)


def _copy_results(source: Path, copy: Path) -> None:
    runs = list(find_runs(source))
    analyses = list(source.rglob(f"*{SUFFIX}"))
    held_out = list(source.rglob(RESULT_FILE))
    if not (runs or analyses or held_out):
        raise StepError(f"There are no finished results in {source}.")
    for folder, record in runs:
        write_json(copy / folder.relative_to(source) / RECORD_FILE, _without_text(record))
    for path in analyses:
        name = path.name.removesuffix(SUFFIX)
        save_result(read_result(path), copy / path.parent.relative_to(source), name)
    for path in held_out:
        section.save(read_held_out(path), copy / path.parent.relative_to(source))


def _without_text(record: Record) -> Record:
    model = record.model
    return replace(
        record,
        metric=re.split(r"[/\\]", record.metric)[-1],
        model=replace(model, source=model.name) if os.path.isabs(model.source) else model,
        sources=None,
        golds=None,
        other_golds=None,
        epochs=[epoch.without_text() for epoch in record.epochs],
    )
