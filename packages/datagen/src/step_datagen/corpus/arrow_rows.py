"""The rows of Arrow data, with the values that the same rows would have as JSON lines."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from msgspec import Raw


def arrow_rows(batches: Iterable[Any]) -> Iterator[dict[str, Any]]:
    """`batches` are pyarrow's record batches or tables."""
    for batch in batches:
        columns = [_json_values(column) for column in batch.columns]
        for values in zip(*columns, strict=True):
            yield dict(zip(batch.schema.names, values, strict=True))


def _json_values(array: Any) -> list[Any]:
    import pyarrow

    if pyarrow.types.is_integer(array.type):
        return list(array.to_pylist())
    if pyarrow.types.is_floating(array.type):
        # The shortest digits that mean a value at its own width: 3.8, not 3.799999952316284.
        numbers = array.to_numpy(zero_copy_only=False).astype(str).tolist()
        return [None if number == "nan" else float(number) for number in numbers]
    return [_json_value(scalar) for scalar in array]


def _json_value(scalar: Any) -> Any:
    import pyarrow

    kind = scalar.type
    if not scalar.is_valid:
        return None
    if isinstance(scalar, pyarrow.StringScalar):
        return _text_or_bytes(scalar)
    if isinstance(scalar, pyarrow.DictionaryScalar):
        return _json_value(scalar.value)
    if isinstance(scalar, pyarrow.MapScalar):
        return {str(item[0].as_py()): _json_value(item[1]) for item in scalar.values}
    if isinstance(scalar, pyarrow.ListScalar):
        return _json_values(scalar.values)
    if isinstance(scalar, pyarrow.StructScalar):
        # A struct has the keys of all rows, with a null where this row lacked one. A key that
        # never had a value has the type null, and so stood in the rows as a null.
        return {
            field.name: _json_value(scalar[number])
            for number, field in enumerate(kind)
            if scalar[number].is_valid or pyarrow.types.is_null(field.type)
        }
    if getattr(kind, "extension_name", None) == "arrow.json":
        return _json_or_text(scalar.value.as_py())
    if pyarrow.types.is_floating(kind):
        return _json_values(pyarrow.array([scalar]))[0]
    if pyarrow.types.is_decimal(kind):
        return Raw(format(scalar.as_py(), "f"))
    if pyarrow.types.is_temporal(kind):
        return _time(scalar)
    return scalar.as_py()


def _text_or_bytes(scalar: Any) -> str | bytes:
    """Bytes that are no UTF-8 are a fault only in a column that is used."""
    try:
        return str(scalar.as_py())
    except UnicodeDecodeError:
        return bytes(scalar.as_buffer())


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text, parse_float=Raw)
    except ValueError:
        return text


def _time(scalar: Any) -> Any:
    """Python's dates end with the year 9999 and have no nanoseconds. NumPy's go further."""
    import pyarrow

    if getattr(scalar.type, "unit", None) == "ns" and scalar.value % 1000 == 0:
        # With nanoseconds pyarrow gives a type of pandas, if that is installed.
        if pyarrow.types.is_timestamp(scalar.type):
            scalar = scalar.cast(pyarrow.timestamp("us", scalar.type.tz))
        elif pyarrow.types.is_duration(scalar.type):
            scalar = scalar.cast(pyarrow.duration("us"))
    if getattr(scalar.type, "unit", None) != "ns":
        with suppress(OverflowError, ValueError):
            return scalar.as_py()
    if pyarrow.types.is_time(scalar.type):
        return scalar.cast("string").as_py()
    return str(pyarrow.array([scalar]).to_numpy(zero_copy_only=False)[0])
