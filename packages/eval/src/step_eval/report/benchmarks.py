"""The report's sections on the benchmarks: which tables, plots and errors each task gets."""

from collections.abc import Iterator, Sequence

from step_datagen import StepError
from step_eval.metrics.slog import CASES, GROUPS
from step_eval.report.breakdowns import (
    case_plot,
    confidence_blocks,
    learning_curve,
    length_plot,
    marks_table,
)
from step_eval.report.errors import change_blocks, changes_against, disagreements, mistakes
from step_eval.report.results import Result, Results
from step_eval.report.score_tables import (
    Column,
    baseline_among,
    columns_of,
    detail_table,
    overview_table,
    search_table,
)
from step_eval.report.section import Block, Cell, Section, Table
from step_eval.runs.search import SEARCH
from step_eval.tasks.catalog import TASKS

_ATIS = {"atis-iid": "iid", "atis-length": "Length"}
_SLOG_GROUPS = [Column(group, "slog", f"accuracy/{group}") for group in GROUPS]
_SLOG_CASES = [Column(title, "slog", f"accuracy/{case}") for case, title in CASES.items()]
_SLOG_OVERALL = Column("Overall", "slog", "accuracy")


def benchmark_sections(
    results: Results, baseline: str | None = None, tables_only: bool = False
) -> list[Section]:
    labels = dict.fromkeys(result.label for found in results.values() for result in found)
    if baseline is not None and baseline not in labels:
        raise StepError(f"--baseline {baseline} is none of the models: {', '.join(labels)}.")
    sections: dict[str, list[Block]] = {}
    for task in (task for task in dict.fromkeys([*TASKS, *results]) if task in results):
        found = results[task]
        if task == SEARCH.name:
            sections.setdefault("SLOG", []).append(search_table(found))
            continue
        first = found[0].first
        title = "ATIS" if task in _ATIS else first.curve or first.title
        if first.curve:
            title += ": learning curve"
            points = [points for points in results.values() if points[0].first.curve == first.curve]
            if title not in sections:
                sections[title] = [*learning_curve(points)]
        elif title not in sections:
            sections[title] = [] if first.own else [*_overviews(task, results)]
        blocks = sections[title]
        blocks += _details(f"{first.title} in detail", _columns(task, found), found, baseline)
        if not tables_only:
            if task == "slog":
                blocks += _details("SLOG's cases in detail", _SLOG_CASES, found, baseline)
            blocks += _illustrations(task, found, baseline)
    if results and not tables_only:
        sections["Models and versions"] = [_provenance(results)]
    return [Section(title, blocks) for title, blocks in sections.items()]


def _columns(task: str, found: Sequence[Result]) -> list[Column]:
    return [_SLOG_OVERALL, *_SLOG_GROUPS] if task == "slog" else columns_of(task, found)


def _overviews(task: str, results: Results) -> Iterator[Table]:
    title = results[task][0].first.title
    if task == "slog":
        groups = [*_SLOG_GROUPS, _SLOG_OVERALL]
        cases = [*_SLOG_CASES, _SLOG_OVERALL]
        yield overview_table("SLOG (the paper's Table 4)", groups, results)
        yield overview_table(
            "SLOG by case (the paper's Table B.1)", cases, results, transposed=True
        )
    elif task in _ATIS:
        columns = [Column(split, name, "accuracy") for name, split in _ATIS.items()]
        yield overview_table("ATIS (the paper's Table 5)", columns, results)
    else:
        if task in TASKS:
            title += f" (the paper's {'Table 3' if task == 'chunking' else 'Tables 2 and B.2'})"
        yield overview_table(title, _columns(task, results[task]), results)


def _details(
    title: str, columns: Sequence[Column], found: Sequence[Result], baseline: str | None
) -> Iterator[Table]:
    has_one_baseline = baseline or not found[0].first.trained
    for number, group in enumerate([found] if has_one_baseline else _by_base_model(found)):
        own_title = f"{title}, against {group[0].label}" if number else title
        yield detail_table(own_title, columns, group, baseline_among(group, baseline))


def _by_base_model(found: Sequence[Result]) -> list[list[Result]]:
    """Sets apart each further plain model that has pre-trained ones of its own size, with them."""
    by_size: dict[int, list[Result]] = {}
    for result in found:
        by_size.setdefault(result.first.model.parameters, []).append(result)
    apart = {
        size: group
        for size, group in list(by_size.items())[1:]
        if group[0].first.model.kind == "plain" and group[-1].first.model.kind != "plain"
    }
    rest = [result for result in found if result.first.model.parameters not in apart]
    return [rest, *apart.values()]


def _illustrations(task: str, found: Sequence[Result], baseline: str | None) -> Iterator[Block]:
    are_saved = not found[0].first.trained
    if are_saved and (old := baseline_among(found, baseline)):
        for changes in changes_against(old, found):
            yield from change_blocks(changes)
    if task == "slog":
        yield case_plot(found)
    if not found[0].first.curve:
        yield length_plot(found)
    yield from confidence_blocks(found)
    yield from marks_table(found)
    if found[0].first.golds is None:
        yield "No errors are shown, because these records hold none of the test set's text."
    else:
        if not are_saved:
            yield from disagreements(found)
        yield from map(mistakes, found)


def _provenance(results: Results) -> Table:
    rows: dict[tuple[Cell, ...], None] = {}
    for result in (result for found in results.values() for result in found):
        for record in result.records:
            model = record.model
            versions = ", ".join(f"{name} {value}" for name, value in record.environment.items())
            rows[result.label, model.kind, model.parameters, model.fingerprint, versions] = None
    header = ["Model", "Pre-training", "Parameters", "Weights", "Run with"]
    return Table("Models and versions", header, list(rows))
