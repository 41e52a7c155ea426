"""Cutting files into units, between documents or sentences."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from hashlib import sha256
from io import BufferedIOBase
from typing import Any

from msgspec.structs import replace

from step_datagen.corpus.documents import BLANK, count_documents
from step_datagen.corpus.inputs import InputFile
from step_datagen.corpus.line_formats import is_wrapped
from step_datagen.corpus.parquet import ParquetText
from step_datagen.corpus.units import LONGEST_DOCUMENT_BYTES, FileUnit
from step_datagen.errors import StepError
from step_datagen.settings import InputFormat, ParseSettings
from step_datagen.storage.text_files import (
    DAMAGE,
    damaged_file,
    decode,
    open_bytes,
    require_text,
)

_CONLLU_BYTES_FOR_ONE_OF_TEXT = 8
_CHUNK_BYTES = 1 << 20
_BYTES_THAT_TELL = 64 << 10
_ARRAY_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*\[\s*\{")
_NEW_DOCUMENT = re.compile(rb"(?:\xef\xbb\xbf)?(#[ \t]*newdoc\b[^\r\n]*)")
_COLUMNS_COMMENT = re.compile(rb"(?:\xef\xbb\xbf)?(#[ \t]*global\.columns[ \t]*=[^\r\n]*)")


def cut_files(
    files: Iterable[InputFile], settings: ParseSettings, first_input: int = 0
) -> Iterator[FileUnit]:
    """The units of `files`, reading no further than they reach."""
    documents_left = settings.max_documents
    for index, file in enumerate(files, first_input):
        start = FileUnit(
            input=index, url=file.url, format=file.format, text_field=settings.text_field
        )
        if file.format == "text" and not settings.input_format and _starts_wrapped(file.url):
            start = replace(start, format="wrapped")
        cut = _cut_parquet if file.format == "parquet" else _cut_file
        for unit in cut(start, settings.unit_kb << 10, documents_left):
            yield unit
            if documents_left is not None:
                documents_left -= unit.documents
        if documents_left == 0:
            return


def _cut_file(unit: FileUnit, unit_bytes: int, documents_left: int | None) -> Iterator[FileUnit]:
    """`unit` is an empty one at the file's start. Each later one starts where the last ended."""
    if unit.format == "conllu":
        unit_bytes *= _CONLLU_BYTES_FOR_ONE_OF_TEXT
    with open_bytes(unit.url) as stream:
        if unit.format == "jsonl" and _starts_an_array(stream):
            yield _array_unit(unit, stream, documents_left)
            return
        while documents_left != 0:
            data, documents, skipped_bytes, skipped_lines = _read_unit(
                stream, unit, unit_bytes, documents_left
            )
            if not data and not skipped_bytes:
                return
            if not unit.offset:
                require_text(data, unit.url)
            if skipped_bytes and unit.format == "conllu":
                raise StepError(
                    f"{unit.url}, after line {unit.first_line}: a sentence is over "
                    f"{LONGEST_DOCUMENT_BYTES >> 20} MB. End each sentence with a blank line."
                )
            unit = replace(_holding(unit, data, documents), oversized=bool(skipped_bytes))
            yield unit
            if unit.format == "conllu":
                new_document = _last_comment(data, b"newdoc", _NEW_DOCUMENT) or unit.new_document
                columns = _last_comment(data, b"global.columns", _COLUMNS_COMMENT) or unit.columns
                unit = replace(unit, new_document=new_document, columns=columns)
            else:
                first_document = unit.first_document + count_documents(unit, data)
                unit = replace(unit, first_document=first_document)
            offset = unit.offset + len(data) + skipped_bytes
            line = unit.first_line + data.count(b"\n") + skipped_lines
            unit = replace(unit, number=unit.number + 1, offset=offset, first_line=line)
            if documents_left is not None:
                documents_left -= documents


def _holding(unit: FileUnit, data: bytes, documents: int) -> FileUnit:
    fingerprint = sha256(data).hexdigest()
    return replace(unit, fingerprint=fingerprint, length=len(data), documents=documents)


def _read_unit(
    stream: BufferedIOBase, unit: FileUnit, unit_bytes: int, most: int | None
) -> tuple[bytes, int, int, int]:
    """Whole documents and their number; then the bytes and lines of one that is too long."""
    parts: list[bytes] = []
    length = documents = skipped_bytes = skipped_lines = 0
    try:
        while length < unit_bytes and documents != most and not skipped_bytes:
            if unit.format == "conllu":  # Too many lines to read them one by one.
                parts += stream.read(unit_bytes), stream.readline(_CHUNK_BYTES)
                length = sum(map(len, parts))
            part, skipped_bytes, skipped_lines = _next_document(stream, unit.format)
            if not part and not skipped_bytes:
                break
            if most and b"\r" in part.replace(b"\r\n", b"").rstrip():
                raise StepError(
                    f"{unit.url} has lines that end in a lone CR, which --max-documents "
                    "cannot count. Save it with LF or CRLF line ends."
                )
            parts.append(part)
            length += len(part)
            documents += bool(skipped_bytes or part.strip(BLANK))
    except DAMAGE as error:
        line = unit.first_line + sum(part.count(b"\n") for part in parts)
        raise damaged_file(f"{unit.url}, line {line}", error) from None
    return b"".join(parts), documents, skipped_bytes, skipped_lines


def _last_comment(data: bytes, keyword: bytes, pattern: re.Pattern[bytes]) -> str:
    end = len(data)
    while (found := data.rfind(keyword, 0, end)) >= 0:
        end = data.rfind(b"\n", 0, found) + 1
        if comment := pattern.match(data, end):
            return comment[1].decode(errors="replace")
    return ""


def _cut_parquet(unit: FileUnit, unit_bytes: int, documents_left: int | None) -> Iterator[FileUnit]:
    with closing(ParquetText(unit.url, unit.text_field)) as column:
        for number, part in enumerate(column.ranges(unit_bytes)):
            if documents_left and part.first >= documents_left:
                return
            if documents_left:
                part = column.range(part.first, min(part.first + part.rows, documents_left))
            yield replace(
                unit,
                number=number,
                fingerprint=part.fingerprint,
                offset=part.first,
                length=part.rows,
                first_line=part.first + 1,
                documents=part.rows,
                first_document=part.first + 1,
            )


def _starts_wrapped(url: str) -> bool:
    with open_bytes(url) as stream, suppress(*DAMAGE):  # Reading on reports it.
        start = stream.read(_BYTES_THAT_TELL)
        lines = start.decode("utf-8-sig", errors="replace").splitlines()
        # Without blank lines the whole file would be one document, and too long for one.
        has_short_documents = len(start) < _BYTES_THAT_TELL or not all(map(str.strip, lines))
        return has_short_documents and is_wrapped(lines)
    return False


def _starts_an_array(stream: Any) -> bool:
    with suppress(*DAMAGE):  # Reading on reports it.
        return bool(_ARRAY_START.match(stream.peek(_CHUNK_BYTES)))
    return False


def _array_unit(unit: FileUnit, stream: BufferedIOBase, most: int | None) -> FileUnit:
    """An array cannot be cut without being parsed, so it is one unit."""
    url = unit.url
    try:
        data = stream.read(LONGEST_DOCUMENT_BYTES + 1)
    except DAMAGE as error:
        raise damaged_file(url, error) from None
    cure = "Put one object on each line, as `jq -c '.[]'` does."
    if len(data) > LONGEST_DOCUMENT_BYTES:
        raise StepError(
            f"{url} is one JSON array of over {LONGEST_DOCUMENT_BYTES >> 20} MB. {cure}"
        )
    try:
        count = len(json.loads(decode(data, url), strict=False))
    except (ValueError, RecursionError) as error:
        raise StepError(f"{url} starts a JSON array, but is none ({error}). {cure}") from None
    return replace(_holding(unit, data, min(count, most or count)), is_array=True)


def _next_document(stream: BufferedIOBase, input_format: InputFormat) -> tuple[bytes, int, int]:
    """A line, or the lines up to a blank one. If that is too long: its bytes and lines instead."""
    one_line = input_format in ("jsonl", "text")
    parts: list[bytes] = []
    length = lines = 0
    at_line_start = True
    while part := stream.readline(_CHUNK_BYTES):
        length += len(part)
        if length <= LONGEST_DOCUMENT_BYTES:
            parts.append(part)
        blank = at_line_start and part.isspace()
        at_line_start = part.endswith(b"\n")
        lines += at_line_start
        if at_line_start and (one_line or blank):
            break
    return (b"".join(parts), 0, 0) if length <= LONGEST_DOCUMENT_BYTES else (b"", length, lines)
