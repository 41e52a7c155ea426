"""The records of JSON lines, of a JSON document, of a Parquet file or of rows in memory."""

import io
import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

from msgspec import Raw

from step_datagen.corpus.parquet import import_parquet, reporting_damage
from step_datagen.pairs.tables import Unreadable
from step_datagen.storage.text_files import read_bytes, shown_name

Record = dict[str, Any] | list[Any]
PlacedRecords = Iterator[tuple[str, Record]]

_ONE_A_LINE = "Write one JSON object on each line, or one array of them."


def json_records(lines: Iterable[str]) -> PlacedRecords:
    """JSON lines are read one at a time."""
    remaining = iter(lines)
    numbered = ((number, line) for number, line in enumerate(remaining, 1) if line.strip())
    for count, (number, line) in enumerate(numbered):
        if count == 0 and not _is_json(line) and line.lstrip()[:1] in "[{":
            value = _decode(number, "\n".join(chain([line], remaining)))
        else:
            value = _decode(number, line)
        if count == 0 and (listed := _listed_records(value)) is not None:
            yield from ((f"record {n}", record) for n, record in enumerate(listed, 1))
        elif count == 0 and _holds_columns(value):
            raise Unreadable(number, f"these are columns, not records. {_ONE_A_LINE}")
        elif isinstance(value, dict | list):
            yield f"line {number}", value
        else:
            raise Unreadable(number, f'this is no record such as {{"source": "a"}}. {_ONE_A_LINE}')


def parquet_records(name: str) -> PlacedRecords:
    data = io.BytesIO(read_bytes(name))
    with reporting_damage(shown_name(name)):
        file = import_parquet().ParquetFile(data, page_checksum_verification=True)
        yield from python_records(r for batch in file.iter_batches(1024) for r in batch.to_pylist())


def python_records(rows: Iterable[Any]) -> PlacedRecords:
    for number, row in enumerate(rows, 1):
        if isinstance(row, Mapping):
            yield f"row {number}", {str(name): value for name, value in row.items()}
        elif isinstance(row, list | tuple):
            yield f"row {number}", list(row)
        else:
            cure = "Give pairs, dicts or one split of a `datasets` table."
            raise Unreadable(f"row {number}", f"{row!r:.40} is no pair. {cure}")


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


def _listed_records(value: Any) -> list[Record] | None:
    """The records of `[...]` or of `{"data": [...]}`; None if `value` is a record itself."""
    if isinstance(value, dict) and list(value) == ["data"]:
        value = value["data"]
    if isinstance(value, list) and all(isinstance(item, dict | list) for item in value):
        return value
    return None


def _holds_columns(value: Any) -> bool:
    """Whether it is `{"source": {"0": ..., "1": ...}, ...}`, which pandas writes by default."""
    columns = list(value.values()) if isinstance(value, dict) else []
    return bool(columns) and all(isinstance(c, dict) and "".join(c).isdigit() for c in columns)
