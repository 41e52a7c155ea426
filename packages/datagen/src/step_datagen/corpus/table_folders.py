"""A table that Spark, Dask or pyarrow wrote as a folder of Parquet files."""

import re
from typing import NamedTuple
from urllib.parse import unquote

from step_datagen.errors import StepError
from step_datagen.storage.folder import file_system, is_local
from step_datagen.storage.network import is_web, reporting_read_errors
from step_datagen.storage.text_files import extension_of, shown_name

_SPLIT = re.compile(r"(?<![a-z])(train|dev|val|test)(?:ing|id|idation)?(?![a-z])")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_BOOKKEEPING = re.compile(r"_(?:SUCCESS|(?:common_)?metadata|(?:started|committed)_\d+)")
_REFUSED_FOLDERS = {
    "_temporary": "is still being written, or its job failed. Write it again.",
    "_delta_log": "is a Delta table, whose files also hold deleted rows. Save it as plain Parquet.",
}


class Part(NamedTuple):
    url: str
    partition: dict[str, str | None]
    """The columns that stand in its path, as in `language=en/`, and not in the file."""


def parquet_parts(name: str) -> list[Part]:
    """The files of a folder, in the order of their numbers. A file is its own only part."""
    if name == "-" or is_web(name):
        return [Part(name, {})]
    files, folder = file_system(name)
    with reporting_read_errors(name):
        if not files.isdir(folder):
            return [Part(name, {})]
        paths = [path.removeprefix(folder).lstrip("/") for path in files.find(folder)]
    parts = _table_files(paths, shown_name(name))
    top = folder if is_local(files) else name.rstrip("/")
    return [Part(f"{top}/{path}", _partition(path)) for path in sorted(parts, key=_by_numbers)]


def holds_data(path: str, folder: str) -> bool:
    """Whether the file at `path` within `folder` is neither hidden nor a program's bookkeeping."""
    names = path.split("/")
    if any(name.startswith(".") for name in names):
        return False
    for name in names[:-1]:
        if name in _REFUSED_FOLDERS:
            raise StepError(f"{folder} has a folder {name}, so it {_REFUSED_FOLDERS[name]}")
    return not _BOOKKEEPING.fullmatch(names[-1])


def _table_files(paths: list[str], name: str) -> list[str]:
    parts = [path for path in paths if holds_data(path, name) and extension_of(path) == ".parquet"]
    if not parts:
        raise StepError(f"{name} is a folder, and holds no Parquet files. Name one file.")
    by_split = {split: path for path in parts for split in _SPLIT.findall(path.lower())[-1:]}
    if len(by_split) > 1:
        examples = " and ".join(by_split.values())
        raise StepError(f"{name} holds several splits, such as {examples}. Name one of them.")
    return parts


def _by_numbers(path: str) -> str:
    """A key by which `part.2` comes before `part.10`."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), path)


def _partition(path: str) -> dict[str, str | None]:
    columns = re.findall(r"([^/=]+)=([^/]*)/", path)
    return {
        unquote(key): None if text == _NULL_PARTITION else unquote(text) for key, text in columns
    }
