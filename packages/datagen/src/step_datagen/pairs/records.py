"""The records of JSON lines, of a JSON document, of a Parquet file or of rows in memory."""

import io
import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any, cast

from msgspec import Raw

from step_datagen.corpus.arrow_rows import arrow_rows
from step_datagen.corpus.parquet import import_parquet, reporting_damage
from step_datagen.corpus.table_folders import parquet_parts
from step_datagen.pairs.tables import Unreadable
from step_datagen.storage.text_files import read_bytes, shown_name

Record = dict[str, Any] | list[Any]
PlacedRecords = Iterator[tuple[str, Record]]

_ROWS_AT_ONCE = 1024
_ONE_A_LINE = "Write one JSON object on each line, or one array of them."


def json_records(lines: Iterable[str]) -> PlacedRecords:
    """JSON lines are read one at a time. An array of records may stand on any of them."""
    listed_so_far = 0
    follows_a_row = False
    for number, value in _json_values(lines):
        listed = _listed_records(value)
        if listed or (listed is not None and not follows_a_row):
            for record in listed:
                listed_so_far += 1
                yield f"record {listed_so_far}", [] if record is None else record
        elif _holds_columns(value):
            raise Unreadable(number, f"these are columns, not records. {_ONE_A_LINE}")
        elif isinstance(value, dict | list):
            follows_a_row = isinstance(value, list)
            yield f"line {number}", value
        else:
            raise Unreadable(number, f'this is no record such as {{"source": "a"}}. {_ONE_A_LINE}')


def with_listed_texts(records: PlacedRecords) -> PlacedRecords:
    """The same records, but a file that is one array of texts gives a record for each text."""
    for place, first in islice(records, 1):
        texts = _unwrapped(first)
        is_texts = isinstance(texts, list) and not any(isinstance(t, dict | list) for t in texts)
        # Objects are answered as they come, so only an array may wait for the next line.
        following = list(islice(records, 1)) if is_texts and place.startswith("line") else None
        if following == []:
            yield from ((f"record {n}", {"source": text}) for n, text in enumerate(texts, 1))
        else:
            yield from chain([(place, first)], following or [], records)


def parquet_records(name: str) -> PlacedRecords:
    """The rows of a file, or of all the parts in a folder."""
    for number, record in enumerate(_parquet_rows(name), 1):
        yield f"row {number}", record


def python_records(rows: Iterable[Any]) -> PlacedRecords:
    for number, row in enumerate(_python_rows(rows), 1):
        if isinstance(row, Mapping):
            yield f"row {number}", {str(name): value for name, value in row.items()}
        elif isinstance(row, list | tuple):
            yield f"row {number}", list(row)
        else:
            cure = "Give pairs, dicts or one split of a `datasets` table."
            raise Unreadable(f"row {number}", f"{row!r:.40} is no pair. {cure}")


def _parquet_rows(name: str) -> Iterator[dict[str, Any]]:
    for part in parquet_parts(name):
        data = io.BytesIO(read_bytes(part.url))
        with reporting_damage(shown_name(part.url)):
            file = import_parquet().ParquetFile(data, page_checksum_verification=True)
            for row in arrow_rows(file.iter_batches(_ROWS_AT_ONCE)):
                yield part.partition | row


def _python_rows(rows: Any) -> Iterable[Any]:
    """Tables that hold Arrow data give the values that their Parquet files would."""
    if hasattr(rows, "to_batches"):  # pyarrow
        return arrow_rows(rows.to_batches())
    view = getattr(rows, "format", None)  # datasets
    if isinstance(view, dict) and view["type"] is None:
        return arrow_rows(rows.with_format("arrow", view["columns"]).iter(_ROWS_AT_ONCE))
    return cast(Iterable[Any], rows)


def _json_values(lines: Iterable[str]) -> Iterator[tuple[int, Any]]:
    """The value on each line, after its number, or else the one value that spans them all."""
    remaining = iter(lines)
    is_first = True
    for number, line in enumerate(remaining, 1):
        line = line.removeprefix("\ufeff")  # Of a file that was appended.
        if not line.strip():
            continue
        if is_first and line.lstrip()[0] in "[{" and not _is_json(line):
            line = "\n".join([line, *remaining])
        yield number, _decode(number, line)
        is_first = False


def _is_json(text: str) -> bool:
    try:
        _decode(0, text)
    except Unreadable:
        return False
    return True


def _decode(line: int, text: str) -> Any:
    try:
        # A number keeps its spelling, so `1.10` is not `1.1`. NaN is pandas' missing value.
        return json.loads(text, parse_float=Raw, parse_constant=lambda name: None)
    except json.JSONDecodeError as error:
        near = text[max(0, error.pos - 12) : error.pos + 12]
        problem = f"{error.msg}, near {near!r}. {_ONE_A_LINE}"
        raise Unreadable(line - 1 + error.lineno, problem) from None
    except (ValueError, RecursionError) as error:
        raise Unreadable(line, f"{error}. {_ONE_A_LINE}") from None


def _listed_records(value: Any) -> list[Record | None] | None:
    """The records of `[...]` or of `{"data": [...]}`; None if `value` is a record itself."""
    items = _unwrapped(value)
    if not isinstance(items, list) or not all(isinstance(i, dict | list | None) for i in items):
        return None
    is_row_of_nulls = bool(items) and all(item is None for item in items)
    return None if is_row_of_nulls else items


def _unwrapped(value: Any) -> Any:
    return value["data"] if isinstance(value, dict) and list(value) == ["data"] else value


def _holds_columns(value: Any) -> bool:
    """Whether it is `{"source": {"0": ..., "1": ...}, ...}`, which pandas writes by default."""
    columns = list(value.values()) if isinstance(value, dict) else []
    return bool(columns) and all(isinstance(c, dict) and "".join(c).isdigit() for c in columns)
