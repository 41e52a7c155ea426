"""From the rows of a table, or from records, to sources and their references."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import dropwhile, groupby
from typing import Any, NamedTuple
from unicodedata import normalize

import msgspec
import numpy as np

from step_datagen.pairs.columns import ColumnChoice, Columns, named_columns, table_columns
from step_datagen.pairs.formula_errors import is_formula_error
from step_datagen.pairs.headers import is_header, name_of, names_part_of_a_source
from step_datagen.pairs.records import PlacedRecords
from step_datagen.pairs.spreadsheets import MARK_COLUMN, without_marks
from step_datagen.pairs.tables import Row, Unreadable, filled_rows
from step_datagen.pairs.texts import trimmed

_DEEPEST = 8


class Entry(NamedTuple):
    place: str
    source: str
    original: str
    """The source before it was trimmed and composed."""
    references: tuple[str, ...]
    others: dict[str, Any]
    """The values of the other columns, by their names."""
    unused: list[str]
    """The names of those that hold something, of which nothing was read."""


def table_entries(rows: list[Row], asked: ColumnChoice) -> Iterator[Entry]:
    """A row without data is no pair, but it is an empty input, so that outputs keep their rows."""
    filled = filled_rows(rows)
    if not filled:
        yield from _no_data([row for row in rows if _is_written_as_empty(row)], asked)
        return
    columns, header = table_columns(filled, asked)
    names = header.cells if header else []
    width = len(names or next((row for row in filled if len(row.filled) > 1), filled[0]).cells)
    if max(columns.used) >= width:
        problem = f"there is no column {max(columns.used) + 1}, only {width}. {asked.cure}."
        raise Unreadable((header or filled[0]).place, problem)
    below = rows[rows.index(header) + 1 :] if header else rows
    for row in _without_padding(below, has_header=bool(header)):
        if not row.cells and row.values is None and width > 1:
            continue  # A row of this table would have its separators.
        if not row.filled or _repeats_header(row, names):
            yield from _no_data([row], asked)
        else:
            yield _row_entry(row, names, width, columns, asked)


def record_entries(
    records: PlacedRecords, asked: ColumnChoice, in_file: bool = True
) -> Iterator[Entry]:
    """Arrays are the rows of a table. Objects name their own columns, and are read one by one."""
    for are_arrays, group in groupby(records, lambda placed: isinstance(placed[1], list)):
        if not are_arrays:
            yield from _object_entries(group, asked)
            continue
        rows = [_array_row(place, list(values), asked) for place, values in group]
        if not in_file and asked.header is None and not asked.names:
            asked = asked._replace(header=is_header(rows[0].cells))  # A program's pairs are pairs.
        yield from table_entries(rows, asked)


def _array_row(place: str, values: list[Any], asked: ColumnChoice) -> Row:
    row = Row(place, [_text_of(value, place) for value in values], values)
    if asked.needs_target and not row.filled:
        raise Unreadable(place, "the source is missing. Fill it in, or delete the row.")
    return row


def _no_data(rows: Sequence[Row], asked: ColumnChoice) -> list[Entry]:
    return [] if asked.needs_target else [Entry(row.place, "", "", (), {}, []) for row in rows]


def _is_written_as_empty(row: Row) -> bool:
    """Whether it is `""` or an array. Blank lines and bare separators also pad a file's end."""
    return row.values is not None or row.cells == [""]


def _without_padding(rows: list[Row], has_header: bool) -> list[Row]:
    """The rows, less the empty ones at the end, and less the blank lines at the top of a file."""
    end = len(rows)
    while end and not (rows[end - 1].filled or _is_written_as_empty(rows[end - 1])):
        end -= 1
    if has_header:
        return rows[:end]
    return list(dropwhile(lambda row: not row.cells and row.values is None, rows[:end]))


def _repeats_header(row: Row, names: Sequence[str]) -> bool:
    """Whether files were joined here. In a single column, the header's word may well be data."""
    header = [name_of(name) for name in names]
    if len(row.cells) != len(header) or len(row.filled) < 2:
        return False
    cells = [name_of(cell) for cell in row.cells]
    if cells != header and sorted(cells) == sorted(header):
        raise Unreadable(
            row.place,
            "the header stands here again, in another order. Give all rows one order of columns.",
        )
    return cells == header


def _row_entry(
    row: Row, names: Sequence[str], width: int, columns: Columns, asked: ColumnChoice
) -> Entry:
    if max(row.filled) >= width:
        raise Unreadable(
            row.place,
            f"{len(row.cells)} cells, where the first row has {width}. "
            "Put a cell that holds the separator in quotes.",
        )
    values = list(row.values or row.cells)
    values += [""] * (width - len(values))
    if not row.values and any(is_formula_error(values[column]) for column in columns.used):
        raise Unreadable(
            row.place,
            "a cell holds a spreadsheet's formula error, so its text was taken for a formula. "
            "Format the column as text and enter it again.",
        )
    is_ours = MARK_COLUMN in names and not row.values
    if is_ours:
        values = without_marks(names, values)
    entry = _entry(row.place, names, values, columns, _other_cells(names, values, columns), asked)
    # The further columns of `write_pairs` are there for the person who corrects the file.
    return entry._replace(unused=[]) if is_ours else entry


def _other_cells(names: Sequence[str], values: Sequence[Any], columns: Columns) -> dict[str, Any]:
    """The cells that are not read, by the header. One that lacks a name of its own has a number."""
    others = {}
    for column, name in enumerate(names):
        if column in columns.used or name == MARK_COLUMN:
            continue
        if name.strip() and name not in others:
            others[name.strip()] = values[column]
        elif _is_filled(values[column]):
            others[f"column {column + 1}"] = values[column]
    return others


def _object_entries(records: PlacedRecords, asked: ColumnChoice) -> Iterator[Entry]:
    unseen = {name_of(name) for name in asked.sources}
    place = ""
    goes_deep = any("." in name for name in asked.names)
    for place, record in records:
        assert isinstance(record, dict)
        fields = dict(_nested_fields(record)) if goes_deep else record
        names = list(fields)
        present = {name_of(name) for name in names}
        unseen -= present
        # Of several columns of the source, a record may lack some.
        here = tuple(name for name in asked.sources if name_of(name) in present)
        columns = named_columns(names, place, asked._replace(sources=here or asked.sources))
        if columns is None:
            wanted = "source and target" if asked.needs_target else "source"
            leaves = [n for n, v in _nested_fields(record) if not isinstance(v, dict)]
            raise Unreadable(place, f"no {wanted} among {', '.join(leaves[:40])}. {asked.cure}.")
        used = {names[column] for column in columns.used}
        others = {name: value for name, value in record.items() if name not in used}
        yield _entry(place, names, list(fields.values()), columns, others, asked)
    if place and unseen:
        raise Unreadable(place, f"up to here, no record has the column {min(unseen)}")


def _is_filled(value: Any) -> bool:
    if isinstance(value, str):
        return bool(value.strip())
    return len(value) > 0 if _is_list(value) else value is not None


def _entry(
    place: str,
    names: Sequence[str],
    values: Sequence[Any],
    columns: Columns,
    others: dict[str, Any],
    asked: ColumnChoice,
) -> Entry:
    # Of a nested name such as `pair.en`, the column `pair` is in use.
    in_use = {names[column].partition(".")[0] for column in columns.used} if names else set()
    unused = [name for name, value in others.items() if name not in in_use and _is_filled(value)]
    possible_parts = [name for name in unused if names_part_of_a_source(name)]
    if possible_parts and not asked.sources:
        part = possible_parts[0]
        source = names[columns.sources[0]]
        raise Unreadable(
            place,
            f"the column {part} may be a part of the source. To use it, pass --source-column "
            f"{part} --source-column {source}. To leave it out, pass --source-column {source}.",
        )
    if any(_is_list(values[column]) for column in columns.sources):
        raise Unreadable(
            place,
            "the source is a list. Join it into one text, or name an item, as in --source-column "
            "source.0. If the lists are columns, write a record for each pair.",
        )
    texts = [_text_of(values[column], place) for column in columns.sources]
    source = " ".join(text for text in texts if text)
    first = values[columns.sources[0]]
    original = first if isinstance(first, str) and len(columns.sources) == 1 else source
    if columns.target is None:
        return Entry(place, source, original, (), others, unused)
    references = _references_of(values[columns.target], place)
    if not source or not references:
        missing = "target" if source else "source"
        raise Unreadable(place, f"the {missing} is missing. Fill it in, or delete the row.")
    return Entry(place, source, original, references, others, unused)


def _text_of(value: Any, place: str) -> str:
    """A string without the space around it, or the JSON text of anything else. Null is empty."""
    try:
        if isinstance(value, bytes):
            value = value.decode()
        if not isinstance(value, str):
            value = _json_text(value)
        value.encode()  # It fails on half of a surrogate pair.
    except UnicodeEncodeError:
        problem = "half of a surrogate pair, which is no character. Remove it."
        raise Unreadable(place, problem) from None
    except (TypeError, ValueError, RecursionError) as error:
        raise Unreadable(place, f"a value is neither text nor JSON ({error})") from None
    return normalize("NFC", trimmed(value))


def _json_text(value: Any) -> str:
    encoded = msgspec.json.encode(value, enc_hook=_plain)
    if encoded == b"null":  # Also for NaN.
        return ""
    if encoded.startswith(b'"'):  # A date needs no quotes.
        return msgspec.json.decode(encoded, type=str)
    return msgspec.json.format(encoded, indent=0).decode()


def _references_of(target: Any, place: str) -> tuple[str, ...]:
    """Each string of a list of strings, or else the one text. Empty ones are left out."""
    several = _is_list(target) and all(isinstance(item, str | None) for item in target)
    texts = [_text_of(item, place) for item in (target if several else [target])]
    return tuple(filter(None, texts))


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _nested_fields(value: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """The values in a record at every depth, named as in `translation.en` or `answers.0`."""
    if depth == _DEEPEST or not (isinstance(value, Mapping) or _is_list(value)):
        return
    items = value.items() if isinstance(value, Mapping) else enumerate(value)
    for key, inner in items:
        path = f"{name}.{key}" if depth else str(key)
        yield path, inner
        yield from _nested_fields(inner, path, depth + 1)


def _plain(value: Any) -> Any:
    """NumPy's arrays and numbers as Python's."""
    if isinstance(value, np.floating):
        return float(str(value))  # 3.8 in 32 bits would widen to 3.799999952316284.
    if isinstance(value, np.ndarray):
        return list(value) if value.ndim else value[()]
    if not hasattr(value, "tolist"):
        raise TypeError(f"it is of the type {type(value).__name__}")
    return value.tolist()
