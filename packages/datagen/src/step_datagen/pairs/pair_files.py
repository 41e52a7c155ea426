"""Sources and targets from TSV, CSV, JSON or Parquet: read right, or refused with the cause."""

import json
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import msgspec

from step_datagen.console.flags import warn_of_no_effect
from step_datagen.errors import StepError
from step_datagen.pairs.columns import ColumnChoice
from step_datagen.pairs.entries import Entry, record_entries, table_entries
from step_datagen.pairs.headers import SOURCE_NAMES, name_of
from step_datagen.pairs.records import (
    json_records,
    parquet_records,
    python_records,
    with_listed_texts,
)
from step_datagen.pairs.tables import Unreadable, read_rows
from step_datagen.pairs.target_lists import require_references
from step_datagen.settings import PairFormat
from step_datagen.storage.text_files import extension_of, read_lines, shown_name

_FORMATS = {
    ".tsv": "tsv",
    ".csv": "csv",
    ".json": "json",
    ".jsonl": "json",
    ".ndjson": "json",
    ".parquet": "parquet",
}
_JSON_LINES = (".jsonl", ".ndjson")
_SEPARATORS = {"tsv": "\t", "csv": ",;\t"}
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")

log = logging.getLogger(__name__)


class Pair(NamedTuple):
    source: str
    references: tuple[str, ...]
    """The right outputs: one or more."""
    place: str
    """As in `train.tsv, line 3`."""


class SourceRecord(NamedTuple):
    place: str
    """As in `line 3`."""
    source: str
    others: dict[str, Any]
    """The record's other keys, or the other columns of a table with a header, in their order.
    `msgspec.json.encode` writes their values as the file has them."""
    original: str
    """The source as the file has it, before it was trimmed and composed."""


def read_pairs(
    path: str | os.PathLike[str] | Iterable[Any], pair_format: PairFormat = PairFormat()
) -> list[tuple[str, str]]:
    """The (source, target) pairs of a file. Its extension gives its format; the default is TSV.

    In the place of a path it takes rows: a list of pairs or of dicts, or a `datasets` table.
    A row with several references gives a pair for each.
    """
    records = read_pair_records(path, pair_format)
    return [(pair.source, target) for pair in records for target in pair.references]


def read_pair_records(
    path: str | os.PathLike[str] | Iterable[Any], pair_format: PairFormat = PairFormat()
) -> list[Pair]:
    """As `read_pairs`, but one `Pair` for each row, with its references and its place."""
    asked = ColumnChoice.of(pair_format, needs_target=True)
    if isinstance(path, str | os.PathLike):
        file = os.fspath(path)
        name = shown_name(file)
        file_format = format_of(file) or "tsv"
        lines = [] if file_format == "parquet" else read_lines(file)
        found = _entries(file, lines, file_format, asked, pair_format)
    else:
        name = "the table"
        found = record_entries(python_records(path), asked, in_file=False)
    with _naming_faults(name):
        entries = list(found)
        require_references(entries)
    if not entries:
        raise StepError(f"{name} holds no pairs")
    _report_unused(entries, name, asked)
    pairs = [
        Pair(entry.source, _distinct(entry.references), f"{name}, {entry.place}")
        for entry in entries
    ]
    _report_references(pairs, name)
    return pairs


def merge_references(pairs: Iterable[Pair]) -> list[Pair]:
    """One pair for each distinct source, with the references of all its rows. The first row
    gives its place and its position."""
    rows: dict[str, list[Pair]] = {}
    for pair in pairs:
        rows.setdefault(pair.source, []).append(pair)
    merged = []
    for same in rows.values():
        references = _distinct(reference for pair in same for reference in pair.references)
        merged.append(same[0]._replace(references=references))
    return merged


def holds_pairs(path: str | os.PathLike[str]) -> bool:
    """Whether the extension is that of a file of pairs. A table of one column holds lines."""
    file_format = format_of(os.fspath(path))
    if separators := _SEPARATORS.get(file_format or ""):
        return any(mark in line.strip() for line in read_lines(path) for mark in separators)
    return file_format is not None


def read_source_records(
    lines: Iterable[str], file: str, file_format: str, pair_format: PairFormat
) -> Iterator[SourceRecord]:
    """The source and the other columns of each row, as they come.

    Targets may be absent. `lines` are those of `file`, unless it is Parquet.
    """
    asked = ColumnChoice.of(pair_format, needs_target=False)
    name = shown_name(file)
    with _naming_faults(name):
        for number, entry in enumerate(_entries(file, lines, file_format, asked, pair_format)):
            if number == 0:
                _report_unused([entry], name, asked)
            others = {key: _encodable(value) for key, value in entry.others.items()}
            yield SourceRecord(entry.place, entry.source, others, entry.original)


def format_of(name: str) -> str | None:
    """`tsv`, `csv`, `json` or `parquet`, if the extension says so. A folder is one of Parquet."""
    if os.path.isdir(name):
        return "parquet"
    if extension_of(name) in _WORKBOOKS:
        raise StepError(f"{name} is a workbook. Save the sheet as CSV in UTF-8.")
    return _FORMATS.get(extension_of(name))


def _entries(
    file: str, lines: Iterable[str], file_format: str, asked: ColumnChoice, pair_format: PairFormat
) -> Iterator[Entry]:
    if file_format != "tsv":
        warn_of_no_effect(pair_format, PairFormat(), ["quotes"], f"on {file_format.upper()}")
    if file_format == "parquet":
        yield from record_entries(parquet_records(file), asked)
    elif file_format == "json":
        records = json_records(lines)
        # In JSON lines, and for one who names its columns, a single array is a single row.
        has_rows = asked.needs_target or asked.sources or extension_of(file) in _JSON_LINES
        yield from record_entries(records if has_rows else with_listed_texts(records), asked)
    else:
        text = "\n".join(lines) + "\n"
        source_names = {name_of(name) for name in asked.sources} or SOURCE_NAMES
        rows = read_rows(text, file_format == "csv", pair_format.quotes, source_names)
        last = next((row for row in reversed(rows) if row.filled), None)
        if last and last.cells == ["```"]:
            raise Unreadable(last.place, "a Markdown fence. Remove it, and the one at the top.")
        yield from table_entries(rows, asked)


def _encodable(value: Any) -> Any:
    """Half of a surrogate pair, as in a tweet that was cut short, can only be written escaped."""
    try:
        msgspec.json.encode(value)
    except UnicodeEncodeError:
        return msgspec.Raw(json.dumps(value, default=lambda number: float(bytes(number))))
    return value


def _distinct(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(texts))


@contextmanager
def _naming_faults(name: str) -> Iterator[None]:
    try:
        yield
    except Unreadable as error:
        raise StepError(f"{name}, {error}") from None


def _report_references(pairs: Sequence[Pair], name: str) -> None:
    several = sum(len(pair.references) > 1 for pair in pairs)
    if several:
        log.info(
            "%s: %d of %d rows have several references, each of which is a right output",
            name,
            several,
            len(pairs),
        )


def _report_unused(entries: Iterable[Entry], name: str, asked: ColumnChoice) -> None:
    """Name the columns that are left out. Unless the user chose, that may be a mistake."""
    unused = list(dict.fromkeys(column for entry in entries for column in entry.unused))
    if not unused:
        return
    shown = ", ".join(unused[:12])
    if asked.needs_target:
        level = logging.INFO if asked.sources else logging.WARNING
        log.log(level, "%s: not using the columns %s", name, shown)
    else:
        log.info("%s: the model does not get the columns %s", name, shown)
