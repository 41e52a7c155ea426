"""The checksums by which a damaged model or checkpoint is found on loading."""

import zlib
from collections.abc import Iterable
from pathlib import Path

import msgspec

from step_datagen.storage.stored_json import Damaged, read_versioned

CHECKSUMS_FILE = "checksums.json"

_VERSION = 1
_CHUNK_BYTES = 1 << 20


class _Checksums(msgspec.Struct):
    version: int
    crc32: dict[str, int]


def write_checksums(folder: Path, files: Iterable[Path]) -> None:
    checksums = _Checksums(_VERSION, {file.name: _crc32(file) for file in sorted(files)})
    (folder / CHECKSUMS_FILE).write_bytes(msgspec.json.encode(checksums))


def require_checksums(folder: Path, pattern: str = "*") -> None:
    """Check the files whose names match. A folder without checksums passes."""
    if not (folder / CHECKSUMS_FILE).is_file():
        return
    checksums = read_versioned(folder / CHECKSUMS_FILE, _Checksums, _VERSION)
    for name, stored in checksums.crc32.items():
        file = folder / Path(name).name
        if not file.match(pattern):
            continue
        if not file.is_file() or _crc32(file) != stored:
            raise Damaged(
                f"{file} is damaged: it differs from its checksum",
                f"Restore it from a copy or, if you changed it yourself, delete {CHECKSUMS_FILE}.",
            )


def _crc32(path: Path) -> int:
    checksum = 0
    with open(path, "rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            checksum = zlib.crc32(chunk, checksum)
    return checksum
