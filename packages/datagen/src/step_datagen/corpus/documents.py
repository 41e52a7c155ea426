"""From a unit's bytes to documents of clean paragraphs, with all that is left out counted."""

import json
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any, NamedTuple

from msgspec import msgpack

from step_datagen.corpus.paragraphs import clean_paragraphs
from step_datagen.corpus.units import LONGEST_DOCUMENT_BYTES, BadInput, FileUnit
from step_datagen.errors import StepError
from step_datagen.formats.counts import BAD_LINE, Counts
from step_datagen.parsers.characters import without_invisible
from step_datagen.settings import ParseSettings
from step_datagen.storage.text_files import decode

_OVERSIZED = f"document: over {LONGEST_DOCUMENT_BYTES >> 20} MB"
BLANK = b" \t\r\n\xef\xbb\xbf"
"""A line of only these bytes is no document."""


class Document(NamedTuple):
    id: str
    paragraphs: list[str]


def read_documents(
    unit: FileUnit, data: bytes, settings: ParseSettings, counts: Counts
) -> Iterator[Document]:
    """The caller counts the documents that it keeps."""
    contains, _ = without_invisible(settings.contains or "")
    for number, (place, raw) in enumerate(_filled_records(unit, data), unit.first_document):
        try:
            text, own_id = _text_and_id(unit, place, raw, settings)
        except StepError as error:
            if not settings.skip_bad_lines:
                raise BadInput(f"{error} Or pass --skip-bad-lines.") from None
            counts.skip(BAD_LINE)
            continue
        if text is None:
            counts.skip(_OVERSIZED, unit.format == "parquet")
        elif settings.contains and not (
            settings.contains in text or contains in without_invisible(text)[0]
        ):
            counts.skip("document: lacks the text of --contains")
        elif paragraphs := clean_paragraphs(text, counts):
            yield Document(_document_id(own_id, unit, number), paragraphs)
        else:
            counts.skip("document: empty")
    counts.skip(_OVERSIZED, int(unit.oversized))


def count_documents(unit: FileUnit, data: bytes) -> int:
    """How many numbers the unit's documents take. Cutting sees no lone CR, which ends a line."""
    if data.count(b"\r") == data.count(b"\r\n"):
        return unit.documents
    return sum(1 for _ in _filled_records(unit, data)) + unit.oversized


def _document_id(own: object, unit: FileUnit, number: int) -> str:
    """A record's `id`, or else its number. A file's name would make the shards depend on it."""
    if isinstance(own, str | int) and (words := str(own).split()):
        return " ".join(words).encode(errors="replace").decode()
    return f"{unit.input + 1}-{number}" if unit.input else str(number)


def _text_and_id(
    unit: FileUnit, number: int, raw: Any, settings: ParseSettings
) -> tuple[str | None, object]:
    """There is no text in a line of white space, nor in a row that is too long."""
    if unit.format == "parquet":
        text = _row_text(raw[0], f"{unit.url}, row {number}", unit.text_field)
        return text, raw[1] and raw[1].decode(errors="replace")
    text = decode(raw, unit.url, number, cr_ends=True)
    if not text.strip():
        return None, None
    if unit.format == "jsonl":
        place = f"{unit.url}, {'record' if unit.is_array else 'line'} {number}"
        return _text_field(text, place, settings.text_field)
    return text.replace("\n", " ") if unit.format == "wrapped" else text, None


def _filled_records(unit: FileUnit, data: bytes) -> Iterator[tuple[int, Any]]:
    records = _records(unit, data)
    return records if unit.format == "parquet" else (r for r in records if r[1].strip(BLANK))


def _records(unit: FileUnit, data: bytes) -> Iterator[tuple[int, Any]]:
    if unit.format == "parquet":
        yield from enumerate(msgpack.decode(data), unit.first_line)
        return
    if unit.is_array:
        items = json.loads(decode(data, unit.url), strict=False)[: unit.documents]
        yield from enumerate((json.dumps(item).encode() for item in items), 1)
        return
    # Within a line of JSON, a CR is white space or part of the text.
    by_lf = unit.format == "jsonl" and b"\n" in data
    lines = enumerate(data.split(b"\n") if by_lf else data.splitlines(True), unit.first_line)
    if unit.format != "wrapped":
        yield from lines
        return
    for _, group in groupby(lines, key=lambda line: line[1].isspace()):
        numbers, parts = zip(*group, strict=True)
        yield numbers[0], b"".join(parts)


def _row_text(raw: bytes | None, place: str, field: str) -> str | None:
    if raw is None:
        raise StepError(f"{place}: the column {field!r} is null. Mend the file, for a new --out.")
    if len(raw) > LONGEST_DOCUMENT_BYTES:
        return None
    try:
        return raw.decode()
    except UnicodeDecodeError:
        raise StepError(f"{place}: this is not UTF-8. Mend the file, for a new --out.") from None


def field_of(record: object, field: str) -> object:
    """A record's value for a key, or for a path of keys with dots between them."""
    if isinstance(record, Mapping) and field in record:
        return record[field]
    for key in field.split("."):
        record = record.get(key) if isinstance(record, Mapping) else None
    return record


def _text_field(line: str, place: str, field: str) -> tuple[str, object]:
    try:
        record = json.loads(line, strict=False)
    except (ValueError, RecursionError) as error:
        cause = error.msg if isinstance(error, json.JSONDecodeError) else error
        raise StepError(
            f"{place}: this is no JSON ({cause}). Put one whole object on each line."
        ) from None
    text = field_of(record, field)
    if not isinstance(text, str):
        keys = ", ".join(list(record)[:40]) if isinstance(record, dict) else "none"
        raise StepError(
            f'{place}: no "{field}" here that is a string. Its keys: {keys}. '
            "Name the one with the text as --text-field."
        )
    return text, record.get("id")
