"""Parquet files. Only the footer, the text and the ids are read, a few rows at a time."""

import io
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from hashlib import sha256
from importlib import import_module
from itertools import accumulate, islice
from typing import Any, NamedTuple

from step_datagen.errors import StepError
from step_datagen.storage.folder import file_system, open_web_file
from step_datagen.storage.network import is_streamed, reporting_read_errors
from step_datagen.storage.text_files import ReportingFile

_BUFFER_BYTES, _ROWS_AT_ONCE = 1 << 20, 64
# A column's stored size hides repeated values, so a row counts as at least this many bytes.
_LEAST_ROW_BYTES = 256

Row = tuple[bytes | None, bytes | None]
"""A text and its id, each None for a null."""


class RowRange(NamedTuple):
    first: int
    rows: int
    fingerprint: str
    """Of what the footer says about the row groups, since planning reads no text."""


class ParquetText:
    """One column of one file. Reading on from the last row that was read is cheap."""

    def __init__(self, url: str, field: str) -> None:
        self.url, self._field, self._open = url, field, ExitStack()
        self._rows: Iterator[Row] = iter(())
        self._next_row = -1
        with reporting_damage(url), ExitStack() as opened:
            source = opened.enter_context(_open(url))
            self._file = import_parquet().ParquetFile(
                source, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
            )
            column, footer = self._find_column(), self._file.metadata
            self._chunks = [
                footer.row_group(n).column(column) for n in range(footer.num_row_groups)
            ]
            self._starts = [*accumulate((chunk.num_values for chunk in self._chunks), initial=0)]
            self._open = opened.pop_all()

    def ranges(self, unit_bytes: int) -> Iterator[RowRange]:
        """Small row groups are joined, and a large one is cut into equal parts."""
        first = size = 0
        for chunk, start, end in zip(self._chunks, self._starts, self._starts[1:], strict=False):
            size += max(chunk.total_uncompressed_size, _LEAST_ROW_BYTES * (end - start))
            if end > first and (size >= unit_bytes or end == self._starts[-1]):
                parts = max(1, min(end - first, round(size / unit_bytes)))
                cuts = [first + (end - first) * part // parts for part in range(parts + 1)]
                yield from map(self.range, cuts, cuts[1:])
                first, size = end, 0

    def range(self, first: int, end: int) -> RowRange:
        chunks = self._chunks[self._group_of(first) : self._group_of(end - 1) + 1]
        facts = [
            (c.total_compressed_size, c.total_uncompressed_size, c.num_values)
            + ((c.statistics.min_raw, c.statistics.max_raw) if c.is_stats_set else ())
            for c in chunks
        ]
        return RowRange(first, end - first, sha256(repr((first, end, facts)).encode()).hexdigest())

    def read(self, first: int, count: int) -> list[Row]:
        group = self._group_of(first)
        if not self._starts[group] <= self._next_row <= first:
            self._rows, self._next_row = self._rows_from(group), self._starts[group]
        skipped, self._next_row = first - self._next_row, -1
        with reporting_damage(self.url):
            rows = list(islice(self._rows, skipped, skipped + count))
        self._next_row = first + count
        return rows

    def close(self) -> None:
        self._open.close()

    def _group_of(self, row: int) -> int:
        return bisect_right(self._starts, row) - 1

    def _rows_from(self, first_group: int) -> Iterator[Row]:
        columns = [self._field, "id"] if self._has_ids() else [self._field]
        for group in range(first_group, len(self._chunks)):
            for batch in self._file.iter_batches(_ROWS_AT_ONCE, [group], columns, False):
                ids = [None] * len(batch)
                if len(columns) > 1:
                    ids = batch.column("id").cast("large_string").cast("large_binary").to_pylist()
                    batch = batch.drop_columns("id")
                while batch.schema.types[0].num_fields:  # A nested field comes within its structs.
                    batch = type(batch).from_arrays(batch.column(0).flatten()[:1], ["text"])
                yield from zip(batch.column(0).cast("large_binary").to_pylist(), ids, strict=True)

    def _has_ids(self) -> bool:
        """Whether there is one column `id`, of strings or whole numbers."""
        found = [column for column in self._file.schema if column.path == "id"]
        kinds = [column.logical_type.type for column in found]
        is_number = kinds == ["NONE"] and found[0].physical_type in ("INT32", "INT64")
        return self._field != "id" and (is_number or kinds in (["STRING"], ["INT"]))

    def _find_column(self) -> int:
        schema = self._file.schema
        columns = {schema.column(number).path: number for number in range(len(schema))}
        found = schema.column(columns[self._field]) if self._field in columns else None
        if found is None:
            problem = f"{self.url} has no column {self._field!r}"
        elif found.physical_type != "BYTE_ARRAY" or found.max_repetition_level:
            kind = "lists" if found.max_repetition_level else found.physical_type
            problem = f"{self.url}: the column {self._field!r} holds {kind}, not text"
        else:
            return columns[self._field]
        names = ", ".join(islice(columns, 40))
        raise StepError(f"{problem}. It has {names}. Name the one with the text as --text-field.")


def import_parquet() -> Any:
    try:
        return import_module("pyarrow.parquet")
    except ImportError:
        raise StepError("Parquet needs pyarrow. Install step-datagen's `parquet` extra.") from None


@contextmanager
def reporting_damage(name: str) -> Iterator[None]:
    import_parquet()
    from pyarrow import ArrowException

    try:
        yield
    except (ArrowException, OSError, UnicodeDecodeError) as error:
        if getattr(error, "errno", None):
            raise
        raise StepError(f"{name} is cut short, corrupt or no Parquet ({error})") from None


def _open(url: str) -> Any:
    with reporting_read_errors(url):
        if not is_streamed(url):
            files, path = file_system(url)
            return files.open(path, "rb", block_size=_BUFFER_BYTES)
        file = open_web_file(url)
        file.longest_skip = _BUFFER_BYTES
        file.connect()
    if "Content-Length" not in file.headers:
        file.close()
        raise StepError(f"{url}: the server does not say how long it is. Download it first.")
    return io.BufferedReader(ReportingFile(file, url))  # pyarrow needs reads that are whole.
