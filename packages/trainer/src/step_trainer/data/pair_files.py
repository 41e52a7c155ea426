"""Sources and targets from TSV, CSV or JSON: read right, or refused with the cause."""

import logging
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from statistics import median
from typing import Any, NamedTuple
from unicodedata import normalize

from step_datagen import StepError
from step_datagen.console.flags import warn_of_no_effect
from step_datagen.storage.text_files import extension_of, read_lines, shown_name
from step_trainer.data.json_records import Record, read_records, records_of
from step_trainer.data.tables import Row, Unreadable, read_rows
from step_trainer.settings import PairFormat

_FORMATS = {".jsonl": "json", ".ndjson": "json", ".json": "json", ".csv": "csv", ".tsv": "tsv"}

_SOURCE_NAMES = {"source", "src", "input", "source_text", "input_text", "prompt"}
_TARGET_NAMES = {"target", "tgt", "trg", "output", "target_text", "output_text", "completion"}
_PARTS_OF_A_SOURCE = {
    "instruction",
    "instructions",
    "context",
    "question",
    "system",
    "task",
    "prefix",
}
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")
_FORMULA_ERRORS = {"#NAME?", "#REF!", "#VALUE!", "#N/A", "#DIV/0!", "#NUM!", "#ERROR!"}
_HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")
_NAME_COLUMNS = "Give --source-column and --target-column"

log = logging.getLogger(__name__)


class _Entry(NamedTuple):
    place: str
    source: str
    target: str
    others: dict[str, object]
    """What the columns that are not used hold, by their names."""


class _Asked(NamedTuple):
    """The columns that the flags name."""

    sources: tuple[str, ...]
    target: str | None
    needs_target: bool

    @classmethod
    def of(cls, pair_format: PairFormat, needs_target: bool) -> "_Asked":
        given = pair_format.source_column
        sources = (given,) if isinstance(given, str) else tuple(given or ())
        return cls(sources, pair_format.target_column, needs_target)


class _Columns(NamedTuple):
    sources: list[int]
    target: int | None

    @property
    def used(self) -> list[int]:
        return self.sources if self.target is None else [*self.sources, self.target]


def read_pairs(
    path: str | os.PathLike[str] | Iterable[Any],
    pair_format: PairFormat = PairFormat(),
) -> list[tuple[str, str]]:
    """The (source, target) pairs of a file. Its extension gives its format; the default is TSV.

    In the place of a path it takes rows: a list of pairs or of dicts, or a `datasets` table.
    """
    asked = _Asked.of(pair_format, needs_target=True)
    name = os.fspath(path) if isinstance(path, str | os.PathLike) else "the table"
    with _naming_faults(name):
        if isinstance(path, str | os.PathLike):
            entries = list(_entries(read_lines(name), format_of(name) or "tsv", asked, pair_format))
        else:
            entries = list(_record_entries(records_of(path), asked))
        _report_unused(entries, shown_name(name), chosen=bool(asked.sources))
    if not entries:
        raise StepError(f"{name} holds no pairs")
    return [(entry.source, entry.target) for entry in entries]


def read_sources(
    lines: Iterable[str], name: str, file_format: str, pair_format: PairFormat
) -> Iterator[tuple[str, str]]:
    """The place and the source of each pair that `read_pairs` would give. Targets may be absent."""
    asked = _Asked.of(pair_format, needs_target=False)
    with _naming_faults(name):
        for number, entry in enumerate(_entries(lines, file_format, asked, pair_format)):
            if number == 0:
                _report_unused([entry], name, chosen=bool(asked.sources))
            yield entry.place, entry.source


def format_of(name: str) -> str | None:
    """`json`, `csv` or `tsv`, if the file's extension says so."""
    if extension_of(name) in _WORKBOOKS:
        raise StepError(f"{name} is a workbook. Save the sheet as CSV in UTF-8.")
    return _FORMATS.get(extension_of(name))


def names_a_source(cell: str) -> bool:
    return _name(cell) in _SOURCE_NAMES


@contextmanager
def _naming_faults(name: str) -> Iterator[None]:
    try:
        yield
    except Unreadable as error:
        raise StepError(f"{shown_name(name)}, {error}") from None


def _entries(
    lines: Iterable[str], file_format: str, asked: _Asked, pair_format: PairFormat
) -> Iterator[_Entry]:
    if file_format != "tsv":
        warn_of_no_effect(pair_format, PairFormat(), ["quotes"], f"on {file_format.upper()}")
    if file_format == "json":
        return _record_entries(read_records(lines), asked)
    rows = read_rows("\n".join(lines) + "\n", file_format == "csv", pair_format.quotes, _is_header)
    return _table_entries(rows, asked) if rows else iter(())


def _record_entries(records: Iterable[tuple[str, Record]], asked: _Asked) -> Iterator[_Entry]:
    unseen, place = set(map(_name, asked.sources)), ""
    for place, record in records:
        if isinstance(record, list):
            names, values, unseen = [], record, set()
            columns = _numbered_columns(asked) or (_Columns([0], 1) if len(record) == 2 else None)
            if columns is None or max(columns.used) >= len(record):
                raise Unreadable(place, 'expected two strings, as in ["a", "b"]')
        else:
            names, values = list(record), list(record.values())
            present = set(map(_name, names))
            unseen -= present
            # Of several columns of the source, a record may lack some.
            here = tuple(name for name in asked.sources if _name(name) in present)
            columns = _named_columns(names, place, asked._replace(sources=here or asked.sources))
            if columns is None:
                wanted = "source and target" if asked.needs_target else "source"
                raise Unreadable(place, f"no {wanted} among {', '.join(names)}. {_NAME_COLUMNS}.")
        cells = ["" if value is None else value for value in values]
        read = columns.used if asked.needs_target else columns.sources
        if not all(isinstance(cells[column], str) for column in read):
            raise Unreadable(place, 'expected two strings, as in {"source": "a", "target": "b"}')
        yield _entry(place, names, cells, columns, asked)
    if place and unseen:
        raise Unreadable(place, f"up to here, no record has the column {min(unseen)}")


def _table_entries(rows: list[Row], asked: _Asked) -> Iterator[_Entry]:
    # A title or a note may stand above the header, in a row with a single cell.
    first = next((n for n, row in enumerate(rows) if len(row.filled) > 1), 0)
    header = rows[first].cells
    # A label in the first row must not pass for the header of the column with that number.
    by_number = not asked.needs_target and _numbered_columns(asked)
    if not by_number and (columns := _named_columns(header, rows[first].line, asked)):
        if first:
            log.info("skipping what stands above the header, which is line %d", rows[first].line)
        names, rows = header, rows[first + 1 :]
    else:
        columns = _unnamed_columns(rows, asked)
        names = header if _is_header(rows[first]) else []
    for row in rows:
        if list(map(_name, row.cells)) == list(map(_name, names)):
            continue
        if max(row.filled) >= len(header):
            raise Unreadable(
                row.line,
                f"{len(row.cells)} cells, where the first row has {len(header)}. "
                "Put a cell that holds the separator in quotes.",
            )
        cells = row.cells + [""] * (max(columns.used) + 1 - len(row.cells))
        read = columns.used if asked.needs_target else columns.sources
        if _FORMULA_ERRORS & {cells[column] for column in read}:
            raise Unreadable(
                row.line,
                "a cell holds a spreadsheet's formula error, so its text was taken for a formula. "
                "Format the column as text and enter it again.",
            )
        yield _entry(f"line {row.line}", names, cells, columns, asked)


def _entry(
    place: str, names: Sequence[str], cells: Sequence[str], columns: _Columns, asked: _Asked
) -> _Entry:
    source = " ".join(filter(None, (cells[column].strip() for column in columns.sources)))
    target = (
        cells[columns.target].strip() if asked.needs_target and columns.target is not None else ""
    )
    for role, text in [("source", source), ("target", target)] * asked.needs_target:
        if not text:
            raise Unreadable(place, f"the {role} is missing. Fill it in, or delete the row.")
    if _HALF_A_CHARACTER.search(source + target):
        raise Unreadable(place, "half of a surrogate pair, which is no character. Remove it.")
    named = enumerate(zip(names, cells, strict=False))
    others: dict[str, object] = {
        name: cell for column, (name, cell) in named if column not in columns.used and cell != ""
    }
    return _Entry(place, normalize("NFC", source), normalize("NFC", target), others)


def _report_unused(entries: Sequence[_Entry], name: str, chosen: bool) -> None:
    """Name the columns that are left out. Unless the user has `chosen`, one may be a mistake."""
    unused = list(dict.fromkeys(column for entry in entries for column in entry.others))
    suspects = [] if chosen else [c for c in unused if _name(c) in _PARTS_OF_A_SOURCE]
    for column in suspects:
        cure = (
            f"To make it part of the source, pass --source-column {column}, and that flag again "
            "for the other part. To leave it out, name only the other."
        )
        earlier: dict[str, _Entry] = {}
        for entry in entries:
            first = earlier.setdefault(entry.source, entry)
            if first.target != entry.target and first.others.get(column) != entry.others.get(
                column
            ):
                raise Unreadable(
                    entry.place,
                    f"the source is that of {first.place}, and only the column {column} tells why "
                    f"the target differs. {cure}",
                )
        log.warning("Warning: the column %s of %s is not used. %s", column, name, cure)
    if rest := [column for column in unused if column not in suspects]:
        level = logging.INFO if chosen else logging.WARNING
        log.log(level, "%s: not using the columns %s", name, ", ".join(rest[:12]))


def _is_header(row: Row) -> bool:
    names = set(map(_name, row.cells))
    return bool(names & _SOURCE_NAMES and names & _TARGET_NAMES)


def _named_columns(header: Sequence[str], place: int | str, asked: _Asked) -> _Columns | None:
    names = list(map(_name, header))
    taken = set(map(_name, filter(None, (*asked.sources, asked.target))))
    wanted = [{_name(given)} for given in asked.sources] or [_SOURCE_NAMES - taken]
    wanted.append({_name(asked.target)} if asked.target else _TARGET_NAMES - taken)
    *sources, targets = found = [[n for n, name in enumerate(names) if name in w] for w in wanted]
    if not all(sources) or (asked.needs_target and not targets):
        return None
    if len(several := max(found if asked.needs_target else sources, key=len)) > 1:
        both = " and ".join(header[n] for n in several)
        raise Unreadable(place, f"{both} could each be meant. {_NAME_COLUMNS}.")
    return _Columns([columns[0] for columns in sources], targets[0] if targets else None)


def _numbered_columns(asked: _Asked) -> _Columns | None:
    given = [*asked.sources, *([asked.target or ""] if asked.needs_target else [])]
    if not asked.sources or not all(re.fullmatch(r"[1-9][0-9]{0,3}", column) for column in given):
        return None
    numbers = [int(column) - 1 for column in given]
    return _Columns(numbers[: len(asked.sources)], numbers[-1] if asked.needs_target else None)


def _unnamed_columns(rows: Sequence[Row], asked: _Asked) -> _Columns:
    first = rows[0]
    shown = ", ".join(repr(cell[:30]) for cell in first.cells[:8])
    if given := [*asked.sources, *filter(None, [asked.target])]:
        if columns := _numbered_columns(asked):
            return columns
        raise Unreadable(
            first.line,
            f"no columns {' and '.join(given)} among {shown}. {_NAME_COLUMNS} together, both as "
            "names or both as numbers.",
        )
    used = sorted({column for row in rows for column in row.filled})
    if len(used) < 2 and not asked.needs_target:
        return _Columns(used, None)
    if len(used) < 2:
        raise Unreadable(
            first.line,
            "one column, where a source and a target are needed. Columns are separated by tabs, "
            "unless the file's name ends in .csv or .jsonl.",
        )
    if len(used) > 2:
        wide = next((row for row in rows if len(row.filled) > 2), first)
        raise Unreadable(
            wide.line,
            f"{len(used)} columns, and no header that names source and target. {_NAME_COLUMNS}, "
            "or put a cell that holds the separator in quotes.",
        )
    if len(first.filled) == 2 and _may_be_header(rows, used):
        raise Unreadable(
            first.line,
            f"{shown} may be a header or a pair. {_NAME_COLUMNS}: "
            "their names for a header, their numbers for a pair.",
        )
    if not asked.needs_target:
        if lone := next((row for row in rows if len(row.cells) <= used[1]), None):
            raise Unreadable(
                lone.line,
                "one cell, where other rows have two. If each line is one input, pass "
                "--input-format text.",
            )
        log.warning("Warning: no header names the source, so it is taken from the first column.")
    return _Columns(used[:1], used[1])


def _may_be_header(rows: Sequence[Row], columns: Sequence[int]) -> bool:
    """Whether the first row has a column name that we know, or single words above sentences."""
    words = [sum(len(cell.split()) for cell in row.cells) for row in rows]
    names = {part for n in columns for part in _name(rows[0].cells[n]).split("_")}
    if names & (_SOURCE_NAMES | _TARGET_NAMES):
        return words[0] <= 4
    return words[0] == 2 and median(words[1:] or [0]) >= 6 and 2 not in words[1:]


def _name(cell: str) -> str:
    return "_".join(cell.lower().replace("-", " ").split())
