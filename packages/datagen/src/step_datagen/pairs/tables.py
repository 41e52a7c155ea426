"""The rows of a CSV or TSV file, as programs and spreadsheets save it."""

import csv
import io
import logging
import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from step_datagen.pairs.headers import is_header, name_of
from step_datagen.pairs.spreadsheets import MARK_COLUMN

_AS_IN_PROSE = {",": re.compile(r'[^",]*(?:, |\d,\d{3})'), ";": re.compile(r'[^";]*; ')}

log = logging.getLogger(__name__)


class Row(NamedTuple):
    place: str
    cells: list[str]
    values: list[Any] | None = None
    """Those of a JSON array, of which the cells are the texts."""
    may_be_prose: bool = False
    """Whether its first separator stands as in a sentence: before a space, or within a number."""

    @property
    def filled(self) -> list[int]:
        """The columns in which the row has text."""
        return [column for column, cell in enumerate(self.cells) if cell.strip()]


class Unreadable(Exception):
    """A fault at a place, which is a line's number or a name such as `record 3`."""

    def __init__(self, place: int | str, problem: str) -> None:
        super().__init__(f"{f'line {place}' if isinstance(place, int) else place}: {problem}")


def read_rows(text: str, is_csv: bool, quotes: str, sources: Collection[str]) -> list[Row]:
    """The rows that are not empty. A header of just one of the names `sources` shows that there
    is one column, whatever the lines below hold."""
    if hint := re.match(r"sep=([,;|\t])\n", text):
        return _quoted_rows(text[hint.end() - 1 :], hint[1])
    if not is_csv:
        return _tab_rows(text, quotes)
    # Spreadsheets write semicolons where the comma is the decimal sign.
    readings, errors = [], {}
    for delimiter in ",;\t":
        try:
            readings.append(_quoted_rows(text, delimiter))
        except Unreadable as error:
            errors[delimiter] = error
    headed = [rows for rows in readings if any(is_header(row.cells) for row in rows[:20])]
    for rows in [] if headed else readings:
        if rows and name_of(rows[0].cells[0]) in sources and all(len(r.cells) == 1 for r in rows):
            return rows
    fitting = headed or [rows for rows in readings if _is_regular(rows)]
    if len(fitting) > 1:
        raise Unreadable(
            fitting[0][0].place,
            "more than one of comma, semicolon and tab could separate the columns. "
            "Add a header row that names them source and target.",
        )
    # Only a file of one column, cut at commas, may have cells that the other separators break on.
    if not fitting and errors and ("," in errors or any(len(row.cells) > 1 for row in readings[0])):
        raise next(iter(errors.values()))
    return (fitting or sorted(readings, key=lambda rows: sum(len(r.cells) < 2 for r in rows)))[0]


def _tab_rows(text: str, quotes: str) -> list[Row]:
    """Spreadsheets quote the cells of a TSV file as in CSV, and programs mostly do not."""
    if quotes == "csv":
        return _quoted_rows(text, "\t")
    lines = enumerate(text.split("\n"), 1)
    literal = [Row(f"line {number}", line.split("\t")) for number, line in lines if line.strip()]
    cells = [(row.place, cell) for row in literal for cell in row.cells if cell]
    opening = [place for place, cell in cells if cell.startswith('"')]
    if quotes == "literal" or not opening:
        return literal
    try:
        quoted = _quoted_rows(text, "\t")
    except Unreadable:
        return literal
    if MARK_COLUMN in literal[0].cells:  # `write_pairs` wrote it.
        return quoted
    uneven = not _is_regular(literal)
    inner_quotes = any('"' in cell and not cell.startswith('"') for _, cell in cells)
    if not uneven and (inner_quotes or not _is_regular(quoted)):
        return literal
    if any('""' in cell for _, cell in cells):
        return quoted
    # Excel quotes exactly the cells that hold a comma or a quote; other programs quote all.
    if (
        uneven
        or len(opening) == len(cells)
        or all(c.startswith('"') == ("," in c) for _, c in cells)
    ):
        log.warning(
            "Warning: the quotes around cells, first in %s, were taken for a spreadsheet's "
            "and removed. If they belong to the text, pass --quotes literal.",
            opening[0],
        )
        return quoted
    raise Unreadable(
        opening[0],
        "a cell stands in quotes, which may be part of its text or a spreadsheet's. "
        "Say which, with --quotes literal or --quotes csv.",
    )


def _quoted_rows(text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, line, lines = [], 1, text.split("\n")
    prose = _AS_IN_PROSE.get(delimiter)
    usual_limit = csv.field_size_limit(max(len(text), csv.field_size_limit()))
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                may_be_prose = bool(prose and prose.match(lines[line - 1]))
                rows.append(Row(f"line {line}", cells, may_be_prose=may_be_prose))
            line = reader.line_num + 1
    except csv.Error as error:
        raise Unreadable(
            line, f'{error}. Put a cell that holds a quote in quotes, and write that quote as "".'
        ) from None
    finally:
        csv.field_size_limit(usual_limit)
    return rows


def _is_regular(rows: Sequence[Row]) -> bool:
    widths = {len(row.cells) for row in rows}
    return len(widths) == 1 and min(widths) >= 2
