"""Refuse to resume a folder under settings that would change its result."""

from collections.abc import Iterator
from typing import Any

import msgspec

from step_datagen.errors import StepError

_LONGEST_VALUE = 70


def require_same(stored: object, asked: object, folder: object) -> None:
    """Raise a `StepError` that names each difference between two structs or dicts."""
    differences = list(_differences("", _plain(stored), _plain(asked)))
    if differences:
        raise StepError(
            f"{folder} was started with other settings: {'; '.join(differences)}. "
            "Repeat the first settings to resume it, delete it to start over, or choose "
            "another --out."
        )


def _plain(value: object) -> Any:
    return msgspec.json.decode(msgspec.json.encode(value))


def _differences(name: str, stored: Any, asked: Any) -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(asked, dict):
        for key in stored | asked:
            yield from _differences(key, stored.get(key), asked.get(key))
    elif stored != asked:
        yield f"{name.replace('_', '-')} was {_short(stored)} and is now {_short(asked)}"


def _short(value: object) -> str:
    text = "not set" if value is None else repr(value)
    return text if len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + "..."
