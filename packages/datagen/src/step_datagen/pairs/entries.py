"""From the rows of a table, or from records, to sources and their references."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple
from unicodedata import normalize

import msgspec

from step_datagen.pairs.columns import ColumnChoice, Columns, named_columns, table_columns
from step_datagen.pairs.headers import is_header, name_of, names_part_of_a_source
from step_datagen.pairs.records import PlacedRecords
from step_datagen.pairs.spreadsheets import MARK_COLUMN, without_marks
from step_datagen.pairs.tables import Row, Unreadable
from step_datagen.pairs.texts import trimmed

_FORMULA_ERRORS = {"#NAME?", "#REF!", "#VALUE!", "#N/A", "#DIV/0!", "#NUM!", "#ERROR!"}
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
    if not rows:
        return
    columns, names, below = table_columns(rows, asked)
    width = len(names or next((row for row in rows if len(row.filled) > 1), rows[0]).cells)
    header = list(map(name_of, names))
    for row in below:
        if header and list(map(name_of, row.cells)) == header:  # Files were joined here.
            continue
        if max(row.filled) >= width:
            raise Unreadable(
                row.place,
                f"{len(row.cells)} cells, where the first row has {width}. "
                "Put a cell that holds the separator in quotes.",
            )
        missing = max(width, max(columns.used) + 1) - len(row.cells)
        values = [*(row.values or row.cells), *[""] * missing]
        if not row.values and _FORMULA_ERRORS & {values[column] for column in columns.used}:
            raise Unreadable(
                row.place,
                "a cell holds a spreadsheet's formula error, so its text was taken for a formula. "
                "Format the column as text and enter it again.",
            )
        if MARK_COLUMN in names and not row.values:
            values = without_marks(names, values)
        others = {
            name: values[column]
            for column, name in enumerate(names)
            if column not in columns.used and name != MARK_COLUMN
        }
        yield _entry(row.place, names, values, columns, others, asked)


def record_entries(
    records: PlacedRecords, asked: ColumnChoice, in_file: bool = True
) -> Iterator[Entry]:
    """Arrays are the rows of a table. Objects name their own columns, and are read one by one."""
    for are_arrays, group in groupby(records, lambda placed: isinstance(placed[1], list)):
        if not are_arrays:
            yield from _object_entries(group, asked)
            continue
        rows = [Row(p, [_text_of(v, p) for v in values], list(values)) for p, values in group]
        if empty := next((row for row in rows if not row.filled), None):
            raise Unreadable(empty.place, "the source is missing. Fill it in, or delete the row.")
        if not in_file and asked.header is None and not asked.names:
            asked = asked._replace(header=is_header(rows[0].cells))  # A program's pairs are pairs.
        yield from table_entries(rows, asked)


def _object_entries(records: PlacedRecords, asked: ColumnChoice) -> Iterator[Entry]:
    unseen, place = set(map(name_of, asked.sources)), ""
    goes_deep = any("." in name for name in asked.names)
    for place, record in records:
        assert isinstance(record, dict)
        fields = dict(_nested_fields(record)) if goes_deep else record
        names, present = list(fields), set(map(name_of, fields))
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
    if not asked.sources and (part := next(filter(names_part_of_a_source, unused), None)):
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
    source = " ".join(filter(None, (_text_of(values[column], place) for column in columns.sources)))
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
            encoded = msgspec.json.encode(value, enc_hook=_plain)
            if encoded == b"null" or encoded.startswith(b'"'):  # NaN; a date
                value = msgspec.json.decode(encoded) or ""
            else:
                value = msgspec.json.format(encoded, indent=0).decode()
        value.encode()
    except UnicodeEncodeError:
        problem = "half of a surrogate pair, which is no character. Remove it."
        raise Unreadable(place, problem) from None
    except (TypeError, ValueError, RecursionError) as error:
        raise Unreadable(place, f"a value is neither text nor JSON ({error})") from None
    return normalize("NFC", trimmed(value))


def _references_of(target: Any, place: str) -> tuple[str, ...]:
    """Each string of a list of strings, or else the one text. Empty ones are left out."""
    if hasattr(target, "tolist"):
        target = target.tolist()
    several = _is_list(target) and all(isinstance(item, str | None) for item in target)
    texts = [_text_of(item, place) for item in (target if several else [target])]
    return tuple(dict.fromkeys(filter(None, texts)))


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _nested_fields(value: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """The values in a record at every depth, named as in `translation.en` or `answers.0`."""
    if depth < _DEEPEST and (isinstance(value, Mapping) or _is_list(value)):
        for key, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            path = f"{name}.{key}" if depth else str(key)
            yield path, inner
            yield from _nested_fields(inner, path, depth + 1)


def _plain(value: Any) -> Any:
    if not hasattr(value, "tolist"):  # NumPy's arrays and numbers have it.
        raise TypeError(f"it is of the type {type(value).__name__}")
    return value.tolist()
