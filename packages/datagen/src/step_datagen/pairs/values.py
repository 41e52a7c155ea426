"""From the value of a cell or of a record's field to text."""

from collections.abc import Iterator, Mapping
from typing import Any
from unicodedata import normalize

import msgspec

from step_datagen.pairs.tables import Unreadable
from step_datagen.pairs.texts import trimmed

_DEEPEST = 8


def text_of(value: Any, place: str) -> str:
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


def references_of(target: Any, place: str) -> tuple[str, ...]:
    """Each string of a list of strings, or else the one text. Empty ones are left out."""
    if hasattr(target, "tolist"):
        target = target.tolist()
    several = is_list(target) and all(isinstance(item, str | None) for item in target)
    texts = [text_of(item, place) for item in (target if several else [target])]
    return tuple(dict.fromkeys(filter(None, texts)))


def is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def nested_fields(value: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """The values in a record at every depth, named as in `translation.en` or `answers.0`."""
    if depth < _DEEPEST and (isinstance(value, Mapping) or is_list(value)):
        for key, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            path = f"{name}.{key}" if depth else str(key)
            yield path, inner
            yield from nested_fields(inner, path, depth + 1)


def _plain(value: Any) -> Any:
    if not hasattr(value, "tolist"):  # NumPy's arrays and numbers have it.
        raise TypeError(f"it is of the type {type(value).__name__}")
    return value.tolist()
