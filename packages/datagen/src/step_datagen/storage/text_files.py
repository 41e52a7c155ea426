"""UTF-8 text from a path or URL: plain, gzip or zstd, by the file's extension."""

import gzip
import io
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import zstandard

from step_datagen.errors import StepError, without_secrets
from step_datagen.storage.folder import file_system, is_local, open_web_file
from step_datagen.storage.network import WebFile, is_streamed, is_web, reporting_read_errors

DAMAGE = (EOFError, gzip.BadGzipFile, zlib.error, zstandard.ZstdError)
"""What reading a cut or corrupt compressed file raises."""

_BUFFER_BYTES = 1 << 16
_LONGEST_LINE_BYTES = 1 << 28
_ZSTD_WINDOW_BYTES = 1 << 31  # That of `zstd --long=31`.
_SIGNATURES = {
    b"\xff\xfe": "UTF-16",
    b"\xfe\xff": "UTF-16",
    b"PAR1\x15": "Parquet",
    b"PK\x03\x04": "a zip archive or an Office document",
    b"%PDF-": "a PDF",
    b"\x1f\x8b": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\xfd7zXZ": "xz",
}


def read_text(path: str | os.PathLike[str]) -> str:
    """A whole file, or standard input for `-`, with `\\n` line ends and no byte-order mark."""
    name = os.fspath(path)
    data = read_bytes(name)
    require_text(data, shown_name(name))
    return decode(data, shown_name(name))


def read_bytes(name: str) -> bytes:
    """A whole file, or standard input for `-`, after decompression."""
    with _open_or_stdin(name) as stream:
        return bytes(stream.read())


def read_lines(path: str | os.PathLike[str]) -> list[str]:
    """The lines of `read_text`, without their ends. Blank lines are kept."""
    return _lines(read_text(path))


def read_line_groups(name: str) -> Iterator[list[str]]:
    """The lines of `read_lines` in flat memory. Those of a pipe come as soon as they are there."""
    shown = shown_name(name)
    number = 1
    rest = bytearray()  # The start of a line whose end has not come yet.
    with _open_or_stdin(name) as stream:
        while data := stream.read1(_BUFFER_BYTES):
            if number == 1 and not rest:
                require_text(data, shown)
            whole, newline, tail = data.rpartition(b"\n")
            if newline:
                lines = _lines(decode(bytes(rest) + whole + newline, shown, number, cr_ends=False))
                number += len(lines)
                rest.clear()
                yield lines
            rest += tail
            if len(rest) > _LONGEST_LINE_BYTES:
                raise StepError(f"{shown}, line {number} has over {_LONGEST_LINE_BYTES >> 20} MB")
    if rest:
        yield _lines(decode(bytes(rest), shown, number, cr_ends=number == 1))


def decode(data: bytes, name: str, first_line: int = 1, cr_ends: bool | None = None) -> str:
    """The text of `data`, which starts at `first_line` of the file `name`.

    A lone CR is a space, unless `cr_ends` the lines. By default it does if there is no LF.
    """
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        before = error.object[: error.start]
        line = first_line + before.count(b"\n")
        column = len(before) - before.rfind(b"\n")
        raise StepError(
            f"{name}, line {line}, byte {column}: this is not UTF-8. Save the file as UTF-8."
        ) from None
    return with_lf_ends(text, cr_ends)


def with_lf_ends(text: str, cr_ends: bool | None = None) -> str:
    if "\r" not in text:
        return text
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n")
    if cr_ends is None:
        cr_ends = "\n" not in text
    return text.replace("\r", "\n" if cr_ends else " ")


def require_text(start: bytes, name: str) -> None:
    """Refuse a file whose first bytes show another format. Skipping lines would not mend it."""
    for signature, kind in _SIGNATURES.items():
        if start.startswith(signature):
            ending = {"gzip": ".gz", "zstd": ".zst", "Parquet": ".parquet"}.get(kind)
            cure = f"End its name in {ending}" if ending else "Save the file as UTF-8"
            raise StepError(f"{name}, line 1: this is not UTF-8 text, but {kind}. {cure}.")


def damaged_file(place: str, error: Exception) -> StepError:
    if "Not a gzipped file" in str(error) or "Unknown frame descriptor" in str(error):
        return StepError(
            f"{place}: the file is not compressed as its name says, or is corrupt. If it has been "
            "unpacked, take the extension off its name."
        )
    return StepError(f"{place}: the file is cut short or corrupt ({error}). Fetch it again.")


def shown_name(name: str) -> str:
    return "standard input" if name == "-" else without_secrets(name)


def without_query(url: str) -> str:
    return url.partition("?")[0] if is_web(url) else url


def compression_of(url: str) -> str:
    """The extension, if it names a compression."""
    suffix = os.path.splitext(without_query(url))[1].lower()
    return suffix if suffix in (".gz", ".zst", ".zstd") else ""


def extension_of(url: str) -> str:
    """The extension that names the format, before that of any compression."""
    return os.path.splitext(without_query(url).lower().removesuffix(compression_of(url)))[1]


@contextmanager
def open_bytes(url: str, start: int = 0) -> Iterator[io.BufferedIOBase]:
    """The decompressed bytes of a file, from `start` on. Reading may raise any of `DAMAGE`."""
    compression = compression_of(url)
    with reporting_read_errors(url):
        source = open_web_file(url) if is_streamed(url) else _open_stored(url)
    with source:
        gzipped_by_server = False
        if isinstance(source, WebFile):
            with reporting_read_errors(url):
                source.seek(0 if compression else start)
                source.connect()
            gzipped_by_server = source.headers.get("Content-Encoding") == "gzip"
            if gzipped_by_server:
                source.seek(0)
        stream: Any = io.BufferedReader(ReportingFile(source, url), _BUFFER_BYTES)
        if gzipped_by_server:
            stream = gzip.GzipFile(fileobj=stream, mode="rb")
            # The header may speak of the `.gz` itself, or of a second layer around it.
            if compression == ".gz" and not stream.peek(2).startswith(b"\x1f\x8b"):
                compression = ""
        if compression == ".gz":
            stream = gzip.GzipFile(fileobj=stream, mode="rb")
        elif compression:
            stream = io.BufferedReader(_Zstd(stream), _BUFFER_BYTES)
        if start:
            skip_to(stream, 0, start)
        yield stream


def skip_to(stream: io.BufferedIOBase, position: int, later: int) -> None:
    """Move a stream that stands at `position` forward."""
    if stream.seekable():
        stream.seek(later)
    else:
        for at in range(position, later, _BUFFER_BYTES):
            stream.read(min(_BUFFER_BYTES, later - at))


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def _open_stored(url: str) -> Any:
    files, path = file_system(url)
    # Unbuffered, so that a read from a named pipe returns what is there.
    return open(path, "rb", buffering=0) if is_local(files) else files.open(path, "rb")


@contextmanager
def _open_or_stdin(name: str) -> Iterator[Any]:
    try:
        with nullcontext(sys.stdin.buffer) if name == "-" else open_bytes(name) as stream:
            yield stream
    except DAMAGE as error:
        raise damaged_file(name, error) from None


class ReportingFile(io.RawIOBase):
    """A file as a raw stream whose failures name it, and which a buffer gives a fast `readline`."""

    def __init__(self, source: Any, url: str) -> None:
        self._source = source
        self._url = url

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return bool(self._source.seekable())

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return int(self._source.seek(offset, whence))

    def tell(self) -> int:
        return int(self._source.tell())

    def readinto(self, buffer: Any) -> int:
        with reporting_read_errors(self._url):
            return int(self._source.readinto(buffer))

    def close(self) -> None:
        self._source.close()
        super().close()


class _Zstd(io.RawIOBase):
    """zstandard's own reader takes the end of a cut file for the end of the data."""

    def __init__(self, source: io.BufferedIOBase) -> None:
        self._source = source
        self._decompressor = zstandard.ZstdDecompressor(max_window_size=_ZSTD_WINDOW_BYTES)
        self._frame: Any = None
        self._ready = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (count := self._ready.readinto(buffer)):
            between_frames = self._frame is None or self._frame.eof
            left_over = self._frame.unused_data if self._frame and between_frames else b""
            data = left_over or self._source.read(_BUFFER_BYTES)
            if not data:
                if between_frames:
                    return 0
                raise EOFError("the zstd stream ends early")
            if between_frames:
                self._frame = self._decompressor.decompressobj()
            self._ready = io.BytesIO(self._frame.decompress(data))
        return count
