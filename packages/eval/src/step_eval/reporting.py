"""`report`: one page from folders of results, and its tables in three more formats."""

import os
from pathlib import Path

import msgspec

from step_datagen import StepError
from step_datagen.storage.folder import write_file
from step_datagen.storage.paths import Paths, one_or_many
from step_eval.heads.presentation.sections import head_sections
from step_eval.heads.results import SUFFIX, read_result
from step_eval.held_out.result import RESULT_FILE, read_held_out
from step_eval.held_out.section import held_out_sections, held_out_verdicts
from step_eval.report.benchmarks import benchmark_sections
from step_eval.report.page import GENERATOR, render_page
from step_eval.report.section import Section, tables_in
from step_eval.report.summary import cost_table, verdicts
from step_eval.report.table_formats import escape_markdown, to_latex, to_markdown
from step_eval.runs.records import find_runs

VERSION = 1


def write_report(
    folders: Paths,
    out: str | os.PathLike[str],
    baseline: str | None = None,
    *,
    overwrite: bool = False,
) -> list[Path]:
    """Write the page `out`, and beside it `.md`, `.tex` and `.json`. Returns the four paths.

    An earlier report is replaced; any other file only with `overwrite`.
    """
    folders, page = one_or_many(folders), Path(out)
    if page.suffix.lower() not in (".html", ".htm"):
        raise StepError(
            f"--out {out} names the page, so it ends in .html. The tables go beside it."
        )

    def find(pattern: str) -> list[Path]:
        return sorted({path.resolve() for top in folders for path in Path(top).rglob(pattern)})

    runs = [run for folder in folders for run in find_runs(folder)]
    held_out = list(map(read_held_out, find(RESULT_FILE)))
    sections = [
        *held_out_sections(held_out),
        *benchmark_sections(runs, baseline),
        *head_sections(map(read_result, find(f"*{SUFFIX}"))),
    ]
    if not sections:
        raise StepError(
            f"There are no finished results in {', '.join(map(str, folders))}. "
            "Name the --out folder of step-eval run, held-out or heads."
        )
    tables = tables_in(sections)
    answers, costs = (
        [*verdicts(runs), *held_out_verdicts(held_out)],
        [*filter(None, [cost_table(runs)])],
    )
    if answers:
        sections.insert(0, Section("Summary", [*answers, *costs]))
    numbers = {"generator": GENERATOR, "version": VERSION, "tables": tables}
    numbers |= {"summary": answers, "costs": costs}
    opening = "".join(f"{escape_markdown(answer)}\n\n" for answer in answers)
    texts = {
        page: render_page("STEP evaluation", sections),
        page.with_suffix(".md"): f"<!-- {GENERATOR} -->\n\n{opening}{to_markdown(costs + tables)}",
        page.with_suffix(".tex"): f"% {GENERATOR}\n{to_latex(costs + tables)}",
        page.with_suffix(".json"): msgspec.json.format(msgspec.json.encode(numbers).decode())
        + "\n",
    }
    for path in texts:
        start = path.read_bytes()[:150] if path.exists() else b""
        if start and GENERATOR.encode() not in start and not overwrite:
            raise StepError(f"{path} is not a report. Choose another --out, or pass --overwrite.")
    for path, text in texts.items():
        write_file(path, text.encode())
    return list(texts)
