"""`report`: one page from folders of results, and its tables in three more formats."""

import os
from pathlib import Path

import msgspec

from step_datagen import StepError
from step_datagen.storage import Paths, one_or_many, write_file
from step_eval.heads.presentation.sections import head_sections
from step_eval.heads.results import SUFFIX, read_result
from step_eval.held_out.result import RESULT_FILE, read_held_out
from step_eval.held_out.section import held_out_sections, held_out_verdicts
from step_eval.report.benchmarks import benchmark_sections
from step_eval.report.costs import cost_tables
from step_eval.report.page import GENERATOR, render_page
from step_eval.report.results import results_by_task
from step_eval.report.section import Section, Table, tables_in
from step_eval.report.summary import verdicts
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

    An earlier report is replaced; another file only if it is `out` itself, with `overwrite`.
    """
    folders = one_or_many(folders)
    page = Path(out)
    if page.suffix.lower() not in (".html", ".htm"):
        raise StepError(
            f"--out {out} names the page, so it ends in .html. The tables go beside it."
        )

    def find(pattern: str) -> list[Path]:
        return sorted({path.resolve() for top in folders for path in Path(top).rglob(pattern)})

    results = results_by_task(run for folder in folders for run in find_runs(folder))
    held_out = list(map(read_held_out, find(RESULT_FILE)))
    sections = [
        *held_out_sections(held_out),
        *benchmark_sections(results, baseline),
        *head_sections(map(read_result, find(f"*{SUFFIX}"))),
    ]
    if not sections:
        raise StepError(
            f"There are no finished results in {', '.join(map(str, folders))}. "
            "Name the --out folder of step-eval run, held-out or heads."
        )
    answers = [*verdicts(results, baseline), *held_out_verdicts(held_out)]
    formats = _in_each_format(sections, answers, list(cost_tables(results)))
    texts = {page.with_suffix(suffix or page.suffix): text for suffix, text in formats.items()}
    for path in texts:
        start = path.read_bytes()[:150] if path.exists() else b""
        # `overwrite` covers only the file that the caller has named.
        if start and GENERATOR.encode() not in start and not (overwrite and path == page):
            cure = ", or pass --overwrite" if path == page else ""
            raise StepError(f"{path} is not a report. Choose another --out{cure}.")
    for path, text in texts.items():
        write_file(path, text.encode())
    return list(texts)


def _in_each_format(
    sections: list[Section], answers: list[str], costs: list[Table]
) -> dict[str | None, str]:
    """The report by its files' extensions. None is the page's."""
    tables = tables_in(sections)
    totals, stages = costs[:1], costs[1:]
    summary = [Section("Summary", [*answers, *totals])] if answers else []
    appendix = [Section("How the models were trained", [*stages])] if stages else []
    opening = "".join(f"{escape_markdown(answer)}\n\n" for answer in answers)
    numbers = {"generator": GENERATOR, "version": VERSION, "tables": tables}
    numbers |= {"summary": answers, "costs": costs}
    return {
        None: render_page("STEP evaluation", summary + sections + appendix),
        ".md": f"<!-- {GENERATOR} -->\n\n{opening}{to_markdown(costs + tables)}",
        ".tex": f"% {GENERATOR}\n{to_latex(costs + tables)}",
        ".json": msgspec.json.format(msgspec.json.encode(numbers).decode()) + "\n",
    }
