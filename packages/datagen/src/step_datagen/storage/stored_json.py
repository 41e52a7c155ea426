"""The JSON files that the packages store. Each format has a `version`."""

from pathlib import Path
from typing import TypeVar

import msgspec

from step_datagen.errors import StepError
from step_datagen.storage.folder import write_file

Stored = TypeVar("Stored")


class Damaged(StepError):
    """A stored file is not as it was written. Trying again will not help."""

    def __init__(self, cause: str, cure: str = "") -> None:
        super().__init__(f"{cause}. {cure}" if cure else cause)
        self.cause = cause


class _Header(msgspec.Struct):
    version: int


def write_json(path: Path, value: object) -> None:
    write_file(path, msgspec.json.encode(value))


def read_json(path: Path, kind: type[Stored]) -> Stored:
    return decode_json(path.read_bytes(), kind, path)


def read_versioned(path: Path, kind: type[Stored], newest: int) -> Stored:
    return decode_versioned(path.read_bytes(), kind, newest, path)


def decode_versioned(data: bytes, kind: type[Stored], newest: int, place: object) -> Stored:
    version = decode_json(data, _Header, place).version
    if version > newest:
        raise StepError(
            f"{place} has format version {version}, and this release reads up to {newest}. "
            "Upgrade to read it."
        )
    return decode_json(data, kind, place)


def decode_json(data: bytes, kind: type[Stored], place: object) -> Stored:
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Damaged(
            f"{place} is damaged, or another program's ({error})",
            "Restore it from a copy, or use another folder.",
        ) from None
