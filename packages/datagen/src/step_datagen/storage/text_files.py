"""UTF-8 text from a path or URL: plain, gzip or zstd, by the file's extension."""

import gzip
import io
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import zstandard

from step_datagen.errors import StepError
from step_datagen.storage.folder import file_system, is_web, reporting_read_errors

DAMAGE = (EOFError, gzip.BadGzipFile, zlib.error, zstandard.ZstdError)
"""What reading a cut or corrupt compressed file raises."""

_BUFFER_BYTES = 1 << 16


def read_text(path: str | os.PathLike[str]) -> str:
    """A whole file, or standard input for `-`, with `\\n` line ends and no byte-order mark."""
    name = os.fspath(path)
    if name == "-":
        return decode(sys.stdin.buffer.read(), "standard input")
    with open_bytes(name) as stream:
        try:
            return decode(stream.read(), name)
        except DAMAGE as error:
            raise damaged_file(name, error) from None


def read_lines(path: str | os.PathLike[str]) -> list[str]:
    """The lines of `read_text`, without their ends. Blank lines are kept."""
    text = read_text(path)
    return text.removesuffix("\n").split("\n") if text else []


def decode(data: bytes, name: str, first_line: int = 1) -> str:
    """The text of `data`, which starts at `first_line` of the file `name`."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        before = error.object[: error.start]
        line = first_line + before.count(b"\n")
        column = len(before) - before.rfind(b"\n")
        raise StepError(
            f"{name}, line {line}, byte {column}: this is not UTF-8. Save the file as UTF-8."
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def damaged_file(place: str, error: Exception) -> StepError:
    return StepError(f"{place}: the file is cut short or corrupt ({error}). Fetch it again.")


def without_query(url: str) -> str:
    return url.partition("?")[0] if is_web(url) else url


def compression_of(url: str) -> str:
    """The extension, if it names a compression."""
    suffix = os.path.splitext(without_query(url))[1].lower()
    return suffix if suffix in (".gz", ".zst", ".zstd") else ""


@contextmanager
def open_bytes(url: str) -> Iterator[io.BufferedIOBase]:
    """The decompressed bytes of a file. Reading may raise any of `DAMAGE`."""
    files, path = file_system(url)
    # One streamed request: not every web server answers for a range.
    options = {"block_size": 0} if is_web(url) else {}
    with reporting_read_errors(url):
        source = files.open(path, "rb", **options)
    with source:
        stream = io.BufferedReader(_Stored(source, url), _BUFFER_BYTES)
        if compression_of(url) == ".gz":
            yield gzip.GzipFile(fileobj=stream)
        elif compression_of(url):
            yield io.BufferedReader(_Zstd(stream), _BUFFER_BYTES)
        else:
            yield stream


class _Stored(io.RawIOBase):
    """An fsspec file as a raw stream, so that it gets a buffer's fast `readline`."""

    def __init__(self, source: Any, url: str) -> None:
        self._source, self._url = source, url

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return not is_web(self._url) and bool(self._source.seekable())

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return int(self._source.seek(offset, whence))

    def tell(self) -> int:
        return int(self._source.tell())

    def readinto(self, buffer: Any) -> int:
        with reporting_read_errors(self._url):
            data = self._source.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


class _Zstd(io.RawIOBase):
    """zstandard's own reader takes the end of a cut file for the end of the data."""

    def __init__(self, source: io.BufferedIOBase) -> None:
        self._source = source
        self._frame: Any = None
        self._ready = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (count := self._ready.readinto(buffer)):
            between_frames = self._frame is None or self._frame.eof
            left_over = self._frame.unused_data if self._frame and self._frame.eof else b""
            data = left_over or self._source.read(_BUFFER_BYTES)
            if not data:
                if between_frames:
                    return 0
                raise EOFError("the zstd stream ends early")
            if between_frames:
                self._frame = zstandard.ZstdDecompressor().decompressobj()
            self._ready = io.BytesIO(self._frame.decompress(data))
        return count
