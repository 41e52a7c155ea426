"""Fine-tuning pairs from TSV, CSV or JSON lines: read right, or refused with the cause."""

import csv
import io
import logging
import os
import re
from collections.abc import Sequence
from pathlib import PurePath
from statistics import median
from typing import NamedTuple

import msgspec

from step_datagen import StepError
from step_datagen.storage.text_files import read_text
from step_trainer.settings import PairFormat

_SOURCE_NAMES = {"source", "src", "input", "source_text", "input_text", "prompt"}
_TARGET_NAMES = {"target", "tgt", "trg", "output", "target_text", "output_text", "completion"}
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")
_FORMULA_ERRORS = {"#NAME?", "#REF!", "#VALUE!", "#N/A", "#DIV/0!", "#NUM!", "#ERROR!"}
_NAME_COLUMNS = "Give --source-column and --target-column"

log = logging.getLogger(__name__)


class _Row(NamedTuple):
    line: int
    cells: list[str]


class _Unreadable(Exception):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")


def read_pairs(
    path: str | os.PathLike[str],
    pair_format: PairFormat = PairFormat(),
) -> list[tuple[str, str]]:
    """The (source, target) pairs of a file. Its extension gives its format; the default is TSV."""
    name = os.fspath(path)
    suffix = PurePath(name.lower().removesuffix(".gz").removesuffix(".zst")).suffix
    if suffix in _WORKBOOKS:
        raise StepError(f"{name} is a workbook. Save the sheet as CSV in UTF-8.")
    if (pair_format.source_column is None) != (pair_format.target_column is None):
        raise StepError(f"{_NAME_COLUMNS} together")
    text = read_text(path)
    try:
        if suffix in (".jsonl", ".ndjson", ".json"):
            pairs = _json_pairs(text, pair_format)
        else:
            pairs = _table_pairs(_table(text, suffix == ".csv", pair_format.quotes), pair_format)
    except _Unreadable as error:
        raise StepError(f"{name}, {error}") from None
    if not pairs:
        raise StepError(f"{name} holds no pairs")
    return pairs


def _json_pairs(text: str, pair_format: PairFormat) -> list[tuple[str, str]]:
    pairs = []
    for line, content in enumerate(text.split("\n"), 1):
        if not content.strip():
            continue
        try:
            record = msgspec.json.decode(content)
        except (msgspec.DecodeError, RecursionError) as error:
            raise _Unreadable(line, f"{error}. Write one JSON object on each line.") from None
        values: Sequence[object] = record if isinstance(record, list) else ()
        if isinstance(record, dict):
            columns = _named_columns(_Row(line, list(record)), pair_format)
            if columns is None:
                keys = ", ".join(record)
                raise _Unreadable(line, f"no source and target among {keys}. {_NAME_COLUMNS}.")
            values = [list(record.values())[column] for column in columns]
        texts = [value for value in values if isinstance(value, str)]
        if not len(values) == len(texts) == 2:
            raise _Unreadable(line, 'expected two strings, as in {"source": "a", "target": "b"}')
        pairs.append(_pair(line, *texts))
    return pairs


def _table(text: str, is_csv: bool, quotes: str) -> list[_Row]:
    if hint := re.match(r"sep=(.)\n", text):
        return _quoted_rows(text[hint.end() - 1 :], hint[1])
    if not is_csv:
        return _tab_rows(text, quotes)
    # Spreadsheets write semicolons where the comma is the decimal sign.
    readings, errors = [], []
    for delimiter in ",;\t":
        try:
            readings.append(_quoted_rows(text, delimiter))
        except _Unreadable as error:
            errors.append(error)
    headed = [rows for rows in readings if any(_is_header(row) for row in rows[:20])]
    fitting = headed or [rows for rows in readings if _is_regular(rows)]
    if len(fitting) > 1:
        raise _Unreadable(
            fitting[0][0].line,
            "more than one of comma, semicolon and tab could separate the columns. "
            "Add a header row that names them source and target.",
        )
    if not fitting and errors:
        raise errors[0]
    return (fitting or sorted(readings, key=lambda rows: sum(len(r.cells) < 2 for r in rows)))[0]


def _tab_rows(text: str, quotes: str) -> list[_Row]:
    """Spreadsheets quote the cells of a TSV file as in CSV, and programs mostly do not."""
    if quotes == "csv":
        return _quoted_rows(text, "\t")
    lines = enumerate(text.split("\n"), 1)
    literal = [_Row(number, line.split("\t")) for number, line in lines if line.strip()]
    cells = [(row.line, cell) for row in literal for cell in row.cells if cell]
    opening = [line for line, cell in cells if cell.startswith('"')]
    if quotes == "literal" or not opening:
        return literal
    try:
        quoted = _quoted_rows(text, "\t")
    except _Unreadable:
        return literal
    if not _is_regular(literal):
        return quoted
    if not _is_regular(quoted) or any('"' in c and not c.startswith('"') for _, c in cells):
        return literal
    # Excel quotes exactly the cells that hold a comma or a quote; other programs quote all.
    as_excel = all(cell.startswith('"') == ("," in cell) for _, cell in cells)
    if as_excel or len(opening) == len(cells) or any('""' in cell for _, cell in cells):
        return quoted
    raise _Unreadable(
        opening[0],
        "a cell stands in quotes, which may be part of its text or a spreadsheet's. "
        "Say which, with --quotes literal or --quotes csv.",
    )


def _quoted_rows(text: str, delimiter: str) -> list[_Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, line = [], 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                rows.append(_Row(line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise _Unreadable(
            line, f'{error}. Put a cell that holds a quote in quotes, and write that quote as "".'
        ) from None
    return rows


def _is_regular(rows: Sequence[_Row]) -> bool:
    widths = {len(row.cells) for row in rows}
    return len(widths) == 1 and min(widths) >= 2


def _is_header(row: _Row) -> bool:
    names = set(map(_name, row.cells))
    return bool(names & _SOURCE_NAMES and names & _TARGET_NAMES)


def _table_pairs(rows: list[_Row], pair_format: PairFormat) -> list[tuple[str, str]]:
    if not rows:
        return []
    # A title or a note may stand above the header, in a row with a single cell.
    first = next((n for n, row in enumerate(rows) if len(_filled(row)) > 1), 0)
    header: _Row | None = rows[first]
    if columns := _named_columns(rows[first], pair_format):
        if first:
            log.info("skipping what stands above the header, which is line %d", rows[first].line)
        width, rows = len(rows[first].cells), rows[first + 1 :]
    else:
        columns, width = _unnamed_columns(rows, pair_format), len(rows[first].cells)
        header = header if _is_header(rows[first]) else None
    pairs = []
    for row in rows:
        if header and list(map(_name, row.cells)) == list(map(_name, header.cells)):
            continue
        if max(_filled(row)) >= width:
            raise _Unreadable(
                row.line,
                f"{len(row.cells)} cells, where the first row has {width}. "
                "Put a cell that holds the separator in quotes.",
            )
        cells = row.cells + [""] * (max(columns) + 1 - len(row.cells))
        pairs.append(_pair(row.line, cells[columns[0]], cells[columns[1]]))
    if broken := next((r for r in rows if _FORMULA_ERRORS & {*r.cells[min(columns) :]}), None):
        raise _Unreadable(
            broken.line,
            "a cell holds a spreadsheet's formula error, so its text was taken for a formula. "
            "Format the column as text and enter it again.",
        )
    return pairs


def _named_columns(header: _Row, pair_format: PairFormat) -> tuple[int, int] | None:
    names, found = list(map(_name, header.cells)), []
    asked = pair_format.source_column, pair_format.target_column
    for given, usual in zip(asked, (_SOURCE_NAMES, _TARGET_NAMES), strict=True):
        wanted = usual if given is None else {_name(given)}
        found.append([column for column, name in enumerate(names) if name in wanted])
    sources, targets = found
    if not sources or not targets:
        return None
    if len(sources) > 1 or len(targets) > 1:
        both = " and ".join(header.cells[n] for n in max(found, key=len))
        raise _Unreadable(header.line, f"{both} could each be meant. {_NAME_COLUMNS}.")
    return sources[0], targets[0]


def _unnamed_columns(rows: Sequence[_Row], pair_format: PairFormat) -> tuple[int, int]:
    first = rows[0]
    shown = ", ".join(repr(cell[:30]) for cell in first.cells[:8])
    if pair_format.source_column is not None and pair_format.target_column is not None:
        asked = pair_format.source_column, pair_format.target_column
        if not all(re.fullmatch(r"[1-9]\d{0,3}", column) for column in asked):
            raise _Unreadable(first.line, f"no columns {' and '.join(asked)} among {shown}")
        return int(asked[0]) - 1, int(asked[1]) - 1
    used = sorted({column for row in rows for column in _filled(row)})
    if len(used) < 2:
        raise _Unreadable(
            first.line,
            "one column, where a source and a target are needed. Columns are separated by tabs, "
            "unless the file's name ends in .csv or .jsonl.",
        )
    if len(used) > 2:
        wide = next((row for row in rows if len(_filled(row)) > 2), first)
        raise _Unreadable(
            wide.line,
            f"{len(used)} columns, and no header that names source and target. {_NAME_COLUMNS}, "
            "or put a cell that holds the separator in quotes.",
        )
    if len(_filled(first)) == 2 and _may_be_header(rows, used):
        raise _Unreadable(
            first.line,
            f"{shown} may be a header or a pair. {_NAME_COLUMNS}: "
            "their names for a header, their numbers for a pair.",
        )
    return used[0], used[1]


def _may_be_header(rows: Sequence[_Row], columns: Sequence[int]) -> bool:
    """Whether the first row has a column name that we know, or single words above sentences."""
    words = [sum(len(cell.split()) for cell in row.cells) for row in rows]
    names = {part for n in columns for part in _name(rows[0].cells[n]).split("_")}
    if names & (_SOURCE_NAMES | _TARGET_NAMES):
        return words[0] <= 4
    return words[0] == 2 and median(words[1:] or [0]) >= 6 and 2 not in words[1:]


def _pair(line: int, source: str, target: str) -> tuple[str, str]:
    for name, cell in ("source", source), ("target", target):
        if not cell.strip():
            raise _Unreadable(line, f"the {name} is missing. Fill it in, or delete the row.")
    return source.strip(), target.strip()


def _filled(row: _Row) -> list[int]:
    return [column for column, cell in enumerate(row.cells) if cell.strip()]


def _name(cell: str) -> str:
    return "_".join(cell.lower().replace("-", " ").split())
