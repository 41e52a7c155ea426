"""Files that grow by a line of JSON at a time, and whose last line a kill may cut short."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

Row = dict[str, Any]


def append_row(path: Path, row: Mapping[str, object]) -> None:
    with open(path, "ab") as file:
        file.write(msgspec.json.encode(row) + b"\n")


def read_rows(path: Path) -> Iterator[Row]:
    """The rows, up to a line that is cut short."""
    with open(path, "rb") as file, suppress(msgspec.DecodeError):
        yield from map(msgspec.json.decode, file)


def keep_rows_while(path: Path, wanted: Callable[[Row], bool]) -> None:
    """Cut the file, if there is one, before its first row that is not whole or not `wanted`."""
    if not path.exists():
        return
    with open(path, "r+b") as file:
        size = 0
        with suppress(msgspec.DecodeError):
            for line in file:
                if not (line.endswith(b"\n") and wanted(msgspec.json.decode(line))):
                    break
                size += len(line)
        file.truncate(size)
