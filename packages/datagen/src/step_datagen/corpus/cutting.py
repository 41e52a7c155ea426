"""Cutting files into units, between documents or sentences."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from functools import partial
from hashlib import sha256
from io import BufferedIOBase
from typing import Any

from step_datagen.corpus.documents import BLANK, count_documents
from step_datagen.corpus.inputs import InputFile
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
_ARRAY_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*\[\s*\{")
_NEW_DOCUMENT = re.compile(rb"(?:\xef\xbb\xbf)?(#[ \t]*newdoc\b[^\r\n]*)")
_COLUMNS_COMMENT = re.compile(
    rb"^(?:\xef\xbb\xbf)?(#[ \t]*global\.columns[ \t]*=[^\r\n]*)", re.MULTILINE
)


def cut_files(
    files: Iterable[InputFile], settings: ParseSettings, first_input: int = 0
) -> Iterator[FileUnit]:
    """The units of `files`, reading no further than they reach."""
    documents_left = settings.max_documents
    for index, file in enumerate(files, first_input):
        cut = partial(_cut_parquet, settings.text_field) if file.format == "parquet" else _cut_file
        for unit in cut(index, file, settings.unit_kb << 10, documents_left):
            yield unit
            if documents_left is not None:
                documents_left -= unit.documents
        if documents_left == 0:
            return


def _cut_file(
    index: int, file: InputFile, unit_bytes: int, documents_left: int | None
) -> Iterator[FileUnit]:
    if file.format == "conllu":
        unit_bytes *= _CONLLU_BYTES_FOR_ONE_OF_TEXT
    number, offset, line, columns = 0, 0, 1, ""
    first_document, new_document = 1, ""
    with open_bytes(file.url) as stream:
        if file.format == "jsonl" and _starts_an_array(stream):
            yield _array_unit(index, file.url, stream, documents_left)
            return
        while documents_left != 0:
            data, documents, skipped_bytes, skipped_lines = _read_unit(
                stream, file, unit_bytes, documents_left, line
            )
            if not data and not skipped_bytes:
                return
            if not offset:
                require_text(data, file.url)
            if skipped_bytes and file.format == "conllu":
                raise StepError(
                    f"{file.url}, after line {line}: a sentence is over "
                    f"{LONGEST_DOCUMENT_BYTES >> 20} MB. End each sentence with a blank line."
                )
            unit = FileUnit(
                input=index,
                number=number,
                url=file.url,
                fingerprint=sha256(data).hexdigest(),
                format=file.format,
                offset=offset,
                length=len(data),
                first_line=line,
                documents=documents,
                oversized=bool(skipped_bytes),
                columns=columns,
                first_document=first_document,
                new_document=new_document,
            )
            yield unit
            if file.format == "conllu":
                new_document = _last_new_document(data) or new_document
                columns = _last_columns(data) or columns
            else:
                first_document += count_documents(unit, data)
            number += 1
            offset += len(data) + skipped_bytes
            line += data.count(b"\n") + skipped_lines
            if documents_left is not None:
                documents_left -= documents


def _read_unit(
    stream: BufferedIOBase, file: InputFile, unit_bytes: int, most: int | None, line: int
) -> tuple[bytes, int, int, int]:
    """Whole documents and their number; then the bytes and lines of one that is too long."""
    parts: list[bytes] = []
    length = documents = skipped_bytes = skipped_lines = 0
    try:
        while length < unit_bytes and documents != most and not skipped_bytes:
            if file.format == "conllu":  # Too many lines to read them one by one.
                parts += stream.read(unit_bytes), stream.readline(_CHUNK_BYTES)
                length = sum(map(len, parts))
            part, skipped_bytes, skipped_lines = _next_document(stream, file.format)
            if not part and not skipped_bytes:
                break
            if most and b"\r" in part.replace(b"\r\n", b"").rstrip():
                raise StepError(
                    f"{file.url} has lines that end in a lone CR, which --max-documents "
                    "cannot count. Save it with LF or CRLF line ends."
                )
            parts.append(part)
            length += len(part)
            documents += bool(skipped_bytes or part.strip(BLANK))
    except DAMAGE as error:
        line += sum(part.count(b"\n") for part in parts)
        raise damaged_file(f"{file.url}, line {line}", error) from None
    return b"".join(parts), documents, skipped_bytes, skipped_lines


def _last_columns(data: bytes) -> str:
    found = _COLUMNS_COMMENT.findall(data) if b"global.columns" in data else []
    return found[-1].decode(errors="replace") if found else ""


def _last_new_document(data: bytes) -> str:
    end = len(data)
    while (found := data.rfind(b"newdoc", 0, end)) >= 0:
        end = data.rfind(b"\n", 0, found) + 1
        if comment := _NEW_DOCUMENT.match(data, end):
            return comment[1].decode(errors="replace")
    return ""


def _cut_parquet(
    field: str, index: int, file: InputFile, unit_bytes: int, documents_left: int | None
) -> Iterator[FileUnit]:
    with closing(ParquetText(file.url, field)) as column:
        for number, part in enumerate(column.ranges(unit_bytes)):
            if documents_left and part.first >= documents_left:
                return
            if documents_left:
                part = column.range(part.first, min(part.first + part.rows, documents_left))
            yield FileUnit(
                input=index,
                number=number,
                url=file.url,
                fingerprint=part.fingerprint,
                format="parquet",
                offset=part.first,
                length=part.rows,
                first_line=part.first + 1,
                documents=part.rows,
                text_field=field,
                first_document=part.first + 1,
            )


def _starts_an_array(stream: Any) -> bool:
    with suppress(*DAMAGE):  # Reading on reports it.
        return bool(_ARRAY_START.match(stream.peek(_CHUNK_BYTES)))
    return False


def _array_unit(index: int, url: str, stream: BufferedIOBase, most: int | None) -> FileUnit:
    """An array cannot be cut without being parsed, so it is one unit."""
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
    return FileUnit(
        input=index,
        number=0,
        url=url,
        fingerprint=sha256(data).hexdigest(),
        format="jsonl",
        offset=0,
        length=len(data),
        first_line=1,
        documents=min(count, most or count),
        is_array=True,
    )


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
