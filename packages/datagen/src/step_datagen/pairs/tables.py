"""The rows of a CSV or TSV file, as programs and spreadsheets save it."""

import csv
import io
import logging
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from step_datagen.pairs.headers import is_header, name_of
from step_datagen.pairs.spreadsheets import MARK_COLUMN

_AS_IN_PROSE = {",": re.compile(r'[^",]*(?:, |\d,\d{3})'), ";": re.compile(r'[^";]*; ')}
_ROWS_SEARCHED_FOR_A_HEADER = 20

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
    """All the rows. A blank line is one without cells.

    A header of just one of the names `sources` shows that there is one column, whatever the lines
    below hold.
    """
    text = text.replace("\n\ufeff", "\n")  # The byte-order mark of a file that was appended.
    if hint := re.match(r"sep=([,;|\t])\n", text):
        return _quoted_rows(text[hint.end() - 1 :], hint[1])
    if is_csv or _starts_as_csv(text):
        return _csv_rows(text, sources)
    return _tab_rows(text, quotes)


def filled_rows(rows: Iterable[Row]) -> list[Row]:
    return [row for row in rows if any(cell.strip() for cell in row.cells)]


def _starts_as_csv(text: str) -> bool:
    """Whether its header shows that a spreadsheet saved it as CSV, under the name that it had."""
    first_line = text.partition("\n")[0]
    return "\t" not in first_line and is_header(re.split(r'[,;"]', first_line))


def _csv_rows(text: str, sources: Collection[str]) -> list[Row]:
    """Spreadsheets write semicolons where the comma is the decimal sign, so each is tried."""
    readings: dict[str, list[Row]] = {}
    errors: dict[str, Unreadable] = {}
    for delimiter in ",;\t":
        try:
            readings[delimiter] = _quoted_rows(text, delimiter)
        except Unreadable as error:
            if delimiter == "," or delimiter in text:
                errors[delimiter] = error
    filled = {delimiter: filled_rows(rows) for delimiter, rows in readings.items()}

    fitting = [delimiter for delimiter in filled if _has_header(filled[delimiter])]
    if not fitting:
        for delimiter, rows in filled.items():
            if rows and _is_one_column(rows) and name_of(rows[0].cells[0]) in sources:
                return readings[delimiter]
        fitting = [delimiter for delimiter in filled if _is_regular(filled[delimiter])]
    if len(fitting) > 1:
        raise Unreadable(
            filled[fitting[0]][0].place,
            "more than one of comma, semicolon and tab could separate the columns. "
            "Add a header row that names them source and target.",
        )
    if fitting:
        return readings[fitting[0]]
    # Only a file of one column, cut at commas, may have cells that the other separators break on.
    if errors and ("," in errors or not _is_one_column(filled[","])):
        raise next(iter(errors.values()))
    uncut_rows = {d: sum(len(row.cells) == 1 for row in rows) for d, rows in filled.items()}
    return readings[min(uncut_rows, key=uncut_rows.__getitem__)]


def _tab_rows(text: str, quotes: str) -> list[Row]:
    """Spreadsheets quote the cells of a TSV file as in CSV, and programs mostly do not."""
    if quotes == "csv":
        return _quoted_rows(text, "\t")
    literal = [
        Row(f"line {number}", line.split("\t") if line.strip(" ") else [])
        for number, line in enumerate(text.split("\n"), 1)
    ]
    has_quoted_cells = any(cell.startswith('"') for row in literal for cell in row.cells)
    if quotes == "literal" or not has_quoted_cells:
        return literal
    try:
        quoted = _quoted_rows(text, "\t")
    except Unreadable:
        return literal
    return quoted if _quotes_wrap_cells(filled_rows(literal), filled_rows(quoted)) else literal


def _quotes_wrap_cells(literal: Sequence[Row], quoted: Sequence[Row]) -> bool:
    """Whether the second of these two readings of a TSV file is right. If it is open, we ask."""
    if MARK_COLUMN in literal[0].cells:  # `write_pairs` wrote it.
        return True
    cells = [cell for row in literal for cell in row.cells if cell]
    is_uneven = not _is_regular(literal)
    has_bare_quotes = any('"' in cell and not cell.startswith('"') for cell in cells)
    if not is_uneven and (has_bare_quotes or not _is_regular(quoted)):
        return False
    if any('""' in cell for cell in cells):
        return True
    first = next(row for row in literal if any(cell.startswith('"') for cell in row.cells))
    # Excel quotes exactly the cells that hold a comma or a quote; other programs quote all.
    as_by_excel = all(cell.startswith('"') == ("," in cell) for cell in cells)
    if is_uneven or as_by_excel or all(cell.startswith('"') for cell in cells):
        log.warning(
            "Warning: the quotes around cells, first in %s, were taken for a spreadsheet's "
            "and removed. If they belong to the text, pass --quotes literal.",
            first.place,
        )
        return True
    raise Unreadable(
        first.place,
        "a cell stands in quotes, which may be part of its text or a spreadsheet's. "
        "Say which, with --quotes literal or --quotes csv.",
    )


def _quoted_rows(text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    lines = text.split("\n")
    prose = _AS_IN_PROSE.get(delimiter)
    rows = []
    number = 1
    usual_limit = csv.field_size_limit(max(len(text), csv.field_size_limit()))
    try:
        for cells in reader:
            line = lines[number - 1]
            may_be_prose = bool(prose and prose.match(line))
            is_blank = not line.strip(" ")
            rows.append(Row(f"line {number}", [] if is_blank else cells, may_be_prose=may_be_prose))
            number = reader.line_num + 1
    except csv.Error as error:
        cure = 'Put a cell that holds a quote in quotes, and write that quote as "".'
        raise Unreadable(number, f"{error}. {cure}") from None
    finally:
        csv.field_size_limit(usual_limit)
    return rows


def _has_header(rows: Sequence[Row]) -> bool:
    return any(is_header(row.cells) for row in rows[:_ROWS_SEARCHED_FOR_A_HEADER])


def _is_one_column(rows: Sequence[Row]) -> bool:
    return all(len(row.cells) == 1 for row in rows)


def _is_regular(rows: Sequence[Row]) -> bool:
    """Whether all rows have the same number of cells, and more than one."""
    widths = {len(row.cells) for row in rows}
    return len(widths) == 1 and min(widths) >= 2
