"""Pairs in a TSV file that a spreadsheet opens and saves without changing any text.

A spreadsheet takes `=A1` for a formula, `007` for 7 and `SEPT2` for a date. We write an apostrophe
before such a text, and name its column in the row's last cell. Readers remove an apostrophe only
where that cell says so, which leaves all other files as they are.
"""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from step_datagen.errors import StepError
from step_datagen.pairs.texts import escape_line_breaks, unescape_line_breaks
from step_datagen.storage.folder import write_file

MARK_COLUMN = "apostrophe_added_to"

_FORMULA_STARTS = ("=", "+", "-", "@", "#", "＝", "＋", "－", "＠", "−")
# A spreadsheet rewrites these in capitals, in its user's language.
_TRUTH_VALUES = {
    *("true", "false", "wahr", "falsch", "vrai", "faux", "verdadero", "verdadeiro", "falso"),
    *("vero", "waar", "onwaar", "sant", "falskt", "sand", "falsk", "sann", "usann", "tosi"),
    *("epätosi", "prawda", "fałsz", "pravda", "nepravda", "igaz", "hamis", "истина", "ложь"),
}
_MOST_WORDS_OF_A_DATE = 3  # As in "Monday, May 5, 2025 3:00 PM".
_WORD = re.compile(r"[^\W\d_]+")
_END_OF_A_SENTENCE = re.compile(r"[^\W\d_]{5}[.?!]$")
# LibreOffice offers to cut at commas and semicolons too.
_NEEDS_QUOTES = re.compile(r'["\t\n,;]|^ ')


def write_pairs(path: str | os.PathLike[str], rows: Iterable[Mapping[str, str | float]]) -> None:
    """Write a TSV file for correcting in a spreadsheet, which `read_pairs` reads back unchanged.

    Each row has `source`, `target` and perhaps further columns. Numbers stay numbers, for sorting.
    """
    rows = list(rows)
    columns = list(dict.fromkeys(["source", "target", *(name for row in rows for name in row)]))
    for name in columns:
        if not re.fullmatch(r"[^\W\d][\w.-]*", name) or name == MARK_COLUMN:
            raise StepError(f"{name!r} cannot name a column. Use letters, digits and underscores.")
    lines = [[*columns, MARK_COLUMN], *(_cells(row, columns) for row in rows)]
    text = "".join("\t".join(map(_quoted, cells)) + "\n" for cells in lines)
    # Without a byte-order mark, Excel reads other characters than ASCII in a local code page.
    write_file(Path(path), text.encode("ascii" if text.isascii() else "utf-8-sig"))


def without_marks(header: Sequence[str], cells: Sequence[str]) -> list[str]:
    """The cells of a row, less the apostrophes that `write_pairs` added."""
    marked = dict(zip(header, cells, strict=False)).get(MARK_COLUMN, "").split()
    texts = list(cells)
    for column, name in enumerate(header):
        if name in marked and column < len(cells):
            # Excel drops the apostrophe itself when the cell is edited.
            texts[column] = unescape_line_breaks(cells[column].removeprefix("'"))
    return texts


def _cells(row: Mapping[str, str | float], columns: Sequence[str]) -> list[str]:
    cells = []
    marked = []
    for name in columns:
        value = row.get(name, "")
        if not isinstance(value, str):
            cells.append(str(value))
        elif value.startswith("'") and len(value.splitlines()) == 1:
            cells.append(" " + value)  # Without the space, an edit would drop this apostrophe.
        elif _would_be_changed(value):
            # A line feed survives in quotes. A carriage return does not, so it stays escaped.
            cells.append("'" + escape_line_breaks(value).replace("&#10;", "\n"))
            marked.append(name)
        else:
            cells.append(value)
    return [*cells, " ".join(marked)]


def _would_be_changed(text: str) -> bool:
    core = text.strip()
    if core.startswith(_FORMULA_STARTS) or core.lower() in _TRUTH_VALUES or "\r" in text:
        return True
    has_digit = any(character.isdigit() for character in core)
    has_few_words = len(_WORD.findall(core)) <= _MOST_WORDS_OF_A_DATE
    return has_digit and has_few_words and not _END_OF_A_SENTENCE.search(core)


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"' if _NEEDS_QUOTES.search(cell) else cell
