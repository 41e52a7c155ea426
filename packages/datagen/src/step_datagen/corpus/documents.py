"""From a unit's bytes to documents of clean paragraphs, with all that is left out counted."""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

from msgspec import msgpack

from step_datagen.corpus.units import LONGEST_DOCUMENT_BYTES, BadInput, FileUnit
from step_datagen.errors import StepError
from step_datagen.formats.counts import BAD_LINE, Counts
from step_datagen.parsers.characters import without_invisible
from step_datagen.settings import ParseSettings
from step_datagen.storage.text_files import decode

LONGEST_PARAGRAPH = 100_000
_OVERSIZED = f"document: over {LONGEST_DOCUMENT_BYTES >> 20} MB"

# A terminal's colour codes, control characters that are not white space, and halves of surrogates.
_UNPRINTABLE = re.compile(
    "\x1b\\[[0-9;]{0,30}m|[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\ud800-\udfff]"
)


def read_documents(
    unit: FileUnit, data: bytes, settings: ParseSettings, counts: Counts
) -> Iterator[list[str]]:
    """Each document's paragraphs. The caller counts the documents that it keeps."""
    contains, _ = without_invisible(settings.contains or "")
    for text in _texts(unit, data, settings, counts):
        visible, removed = without_invisible(text)
        if settings.contains and not (settings.contains in text or contains in visible):
            counts.skip("document: lacks the text of --contains")
            continue
        text, replaced = _UNPRINTABLE.subn(" ", visible)
        counts.note("control characters replaced by a space", replaced)
        counts.note("invisible characters removed", removed)
        paragraphs = [" ".join(words) for line in text.splitlines() if (words := line.split())]
        if paragraphs:
            yield paragraphs
        else:
            counts.skip("document: empty")
    counts.skip(_OVERSIZED, int(unit.oversized))


def parser_sized(paragraph: str, counts: Counts) -> Iterator[str]:
    """A paragraph, in pieces if it is too long, cut after a full stop where there is one."""
    start = 0
    while len(paragraph) - start > LONGEST_PARAGRAPH:
        window = start + LONGEST_PARAGRAPH // 2, start + LONGEST_PARAGRAPH
        end = paragraph.rfind(". ", *window) + 1 or paragraph.rfind(" ", *window) + 1 or window[1]
        yield paragraph[start:end].strip()
        counts.note(f"cuts in paragraphs of over {LONGEST_PARAGRAPH:,} characters")
        start = end
    yield paragraph[start:].strip()


def _texts(unit: FileUnit, data: bytes, settings: ParseSettings, counts: Counts) -> Iterator[str]:
    for number, raw in _records(unit, data):
        try:
            if unit.format == "parquet":
                yield from _row_text(raw, f"{unit.url}, row {number}", unit.text_field, counts)
                continue
            text = decode(raw, unit.url, number, cr_ends=True)
            if not text.strip():
                continue
            if unit.format == "jsonl":
                text = _text_field(
                    text,
                    f"{unit.url}, {'record' if unit.is_array else 'line'} {number}",
                    settings.text_field,
                )
            elif unit.format == "wrapped":
                text = text.replace("\n", " ")
        except StepError as error:
            if not settings.skip_bad_lines:
                raise BadInput(f"{error} Or pass --skip-bad-lines.") from None
            counts.skip(BAD_LINE)
        else:
            yield text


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


def _row_text(raw: bytes | None, place: str, field: str, counts: Counts) -> Iterator[str]:
    if raw is None:
        raise StepError(f"{place}: the column {field!r} is null. Mend the file, for a new --out.")
    if len(raw) > LONGEST_DOCUMENT_BYTES:
        counts.skip(_OVERSIZED)
        return
    try:
        yield raw.decode()
    except UnicodeDecodeError:
        raise StepError(f"{place}: this is not UTF-8. Mend the file, for a new --out.") from None


def field_of(record: object, field: str) -> object:
    """A record's value for a key, or for a path of keys with dots between them."""
    if isinstance(record, Mapping) and field in record:
        return record[field]
    for key in field.split("."):
        record = record.get(key) if isinstance(record, Mapping) else None
    return record


def _text_field(line: str, place: str, field: str) -> str:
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
    return text
