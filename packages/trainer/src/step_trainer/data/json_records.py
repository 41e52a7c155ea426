"""The records of a file of JSON lines, or of one JSON document that lists them."""

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

from step_trainer.data.tables import Unreadable

_DEEPEST = 8

Record = dict[str, Any] | list[Any]


def read_records(lines: Iterable[str]) -> Iterator[tuple[str, Record]]:
    """Each record with its place. JSON lines are read one at a time."""
    remaining = iter(lines)
    numbered = ((number, line) for number, line in enumerate(remaining, 1) if line.strip())
    for count, (number, line) in enumerate(numbered):
        if count == 0 and not _is_json(line) and line.lstrip()[:1] in "[{":
            value = _decode(number, "\n".join(chain([line], remaining)))
        else:
            value = _decode(number, line)
        listed = _listed_records(value) if count == 0 else None
        places = (f"record {n}" for n, _ in enumerate(listed or (), 1))
        for place, record in (
            [(f"line {number}", value)] if listed is None else zip(places, listed, strict=True)
        ):
            if not isinstance(record, dict | list):
                raise Unreadable(
                    place, 'expected two strings, as in {"source": "a", "target": "b"}'
                )
            yield place, dict(_flatten(record, "", 0)) if isinstance(record, dict) else record


def records_of(rows: Iterable[Any]) -> Iterator[tuple[str, Record]]:
    """As `read_records`, for rows that are in memory."""
    for number, row in enumerate(rows, 1):
        if not isinstance(row, Mapping | list | tuple):
            cure = "Give pairs, dicts or one split of a `datasets` table."
            raise Unreadable(f"row {number}", f"{row!r:.40} is no pair. {cure}")
        is_named = isinstance(row, Mapping)
        yield f"row {number}", dict(_flatten(dict(row), "", 0)) if is_named else list(row)


def _is_json(text: str) -> bool:
    try:
        _decode(0, text)
    except Unreadable:
        return False
    return True


def _decode(line: int, text: str) -> Any:
    try:
        return json.loads(text)  # It takes the NaN that Python and pandas write.
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", error)
        cure = "Write one JSON object on each line, or one array of them."
        raise Unreadable(line - 1 + getattr(error, "lineno", 1), f"{cause}. {cure}") from None


def _listed_records(value: Any) -> list[Any] | None:
    """The records of `[...]` or of `{"data": [...]}`; None if `value` is a record itself."""
    if isinstance(value, dict) and list(value) == ["data"]:
        value = value["data"]
    if isinstance(value, list) and all(isinstance(item, dict | list) for item in value):
        return value
    return None


def _flatten(value: Any, name: str, depth: int) -> Iterator[tuple[str, Any]]:
    """Each innermost value, named as in `translation.en` or `answers.0`."""
    if not isinstance(value, dict | list) or depth == _DEEPEST:
        yield name, value
        return
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _flatten(inner, f"{name}.{key}" if depth else str(key), depth + 1)
