"""Units of work. They follow from the input's content and the settings alone.

A unit only says where its input lies. The worker reads it there, so no text passes through the
driver, and doing a unit twice is harmless.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from hashlib import sha256
from io import BufferedIOBase

from msgspec import Struct

from step_datagen.corpus.inputs import InputFile, TreeFolder
from step_datagen.errors import StepError, without_secrets
from step_datagen.forest.conllu import read_forest, read_sound_sentences
from step_datagen.forest.forest import Forest
from step_datagen.formats.counts import BAD_SENTENCE, Counts
from step_datagen.formats.manifest import InputRecord, ShardRecord
from step_datagen.formats.shards import TreeShard, read_shard
from step_datagen.settings import InputFormat, ParseSettings
from step_datagen.storage.folder import Folder
from step_datagen.storage.text_files import (
    DAMAGE,
    damaged_file,
    decode,
    open_bytes,
    require_text,
    skip_to,
    with_lf_ends,
    without_query,
)
from treeops import TreeopsError

LONGEST_DOCUMENT_BYTES = 16 << 20

_CONLLU_BYTES_FOR_ONE_OF_TEXT = 8
_CHUNK_BYTES = 1 << 20
_COLUMNS_COMMENT = re.compile(
    rb"^(?:\xef\xbb\xbf)?(#[ \t]*global\.columns[ \t]*=[^\r\n]*)", re.MULTILINE
)


class BadInput(StepError):
    """A fault in a unit's text, which the user may mend in place before resuming."""

    unit: "Unit"


class _Unit(Struct, frozen=True, kw_only=True):
    input: int
    number: int
    url: str
    fingerprint: str
    limit: int | None = None
    """The most sentences to take."""

    @property
    def name(self) -> str:
        return f"{self.input:05d}-{self.number:05d}"


class FileUnit(_Unit, frozen=True, kw_only=True):
    """Whole documents or sentences: a range of a file's decompressed bytes."""

    format: InputFormat
    offset: int
    length: int
    first_line: int
    documents: int
    oversized: bool
    """The range is followed by a document that is too long to be read."""
    columns: str = ""
    """The comment `# global.columns` of CoNLL-U Plus, if one stands before the range."""

    def conllu_forest(self, data: bytes, bad: Counts | None = None) -> Forest:
        """The trees in this unit's bytes. Faulty sentences are counted in `bad`, or refused."""
        comment, name = self.columns and f"{self.columns}\n", without_secrets(self.url)
        if bad is not None:
            text = comment + with_lf_ends(data.decode("utf-8-sig", "surrogateescape"))
            forest, faulty = read_sound_sentences(text, self.limit)
            bad.skip(BAD_SENTENCE, faulty)
            return forest
        try:
            text = comment + decode(data, name, self.first_line)
            return read_forest(text, name, self.first_line - bool(comment), self.limit)
        except (StepError, TreeopsError) as error:
            raise BadInput(str(error)) from None


class TreeUnit(_Unit, frozen=True, kw_only=True):
    """One shard of a folder of trees."""

    shard: ShardRecord
    first_sentence: int
    """How many sentences of the job come before it."""

    def read(self) -> Forest:
        return read_shard(Folder(self.url), self.shard, TreeShard).forest().first(self.limit)


Unit = FileUnit | TreeUnit


def cut_trees(
    folders: Sequence[TreeFolder], max_sentences: int | None = None, relations: Sequence[str] = ()
) -> Iterator[TreeUnit]:
    before = 0
    for index, (folder, manifest) in enumerate(folders):
        for number, shard in enumerate(manifest.shards):
            if max_sentences and before >= max_sentences:
                return
            yield TreeUnit(
                input=index,
                number=number,
                url=folder.url,
                # Its rules also depend on its place in the corpus and on the corpus's relations.
                fingerprint=sha256(repr((shard.sha256, before, *relations)).encode()).hexdigest(),
                limit=max_sentences and max_sentences - before,
                shard=shard,
                first_sentence=before,
            )
            before += shard.count


def cut_files(
    files: Iterable[InputFile], settings: ParseSettings, first_input: int = 0
) -> Iterator[FileUnit]:
    """The units of `files`, reading no further than they reach."""
    documents_left = settings.max_documents
    for index, file in enumerate(files, first_input):
        for unit in _cut_file(index, file, settings.unit_kb << 10, documents_left):
            yield unit
            if documents_left is not None:
                documents_left -= unit.documents
        if documents_left == 0:
            return


def input_records(units: Iterable[Unit]) -> list[InputRecord]:
    by_input: dict[int, list[Unit]] = {}
    for unit in units:
        by_input.setdefault(unit.input, []).append(unit)
    return [
        InputRecord(
            # A web address may carry a secret after its `?`, and a name need not be UTF-8.
            name=os.fsencode(without_query(parts[0].url))
            .decode(errors="replace")
            .rpartition("/")[2],
            units=len(parts),
            fingerprint=sha256("".join(part.fingerprint for part in parts).encode()).hexdigest(),
        )
        for parts in by_input.values()
    ]


def changed_input(name: str) -> StepError:
    return StepError(
        f"the input has changed since this job was started, first at {name}. "
        "Restore it to resume, or choose another --out."
    )


class UnitReader:
    """Keeps its file open, since a compressed one can only be read from its start."""

    def __init__(self) -> None:
        self._open = ExitStack()
        self._stream: BufferedIOBase | None = None
        self._url, self._offset = "", 0

    def read(self, unit: FileUnit) -> bytes:
        try:
            if self._stream and self._url == unit.url and self._offset <= unit.offset:
                skip_to(self._stream, self._offset, unit.offset)
            else:
                self.close()
                self._stream = self._open.enter_context(open_bytes(unit.url, unit.offset))
            data = self._stream.read(unit.length)
            if sha256(data).hexdigest() != unit.fingerprint:
                raise changed_input(unit.url)
        except BaseException as error:
            self.close()
            if isinstance(error, DAMAGE):
                raise changed_input(unit.url) from None
            raise
        self._url, self._offset = unit.url, unit.offset + unit.length
        return data

    def close(self) -> None:
        self._stream = None
        self._open.close()


def _cut_file(
    index: int, file: InputFile, unit_bytes: int, documents_left: int | None
) -> Iterator[FileUnit]:
    if file.format == "conllu":
        unit_bytes *= _CONLLU_BYTES_FOR_ONE_OF_TEXT
    number, offset, line, columns = 0, 0, 1, ""
    with open_bytes(file.url) as stream:
        while documents_left != 0:
            parts: list[bytes] = []
            length = documents = skipped_bytes = skipped_lines = 0
            try:
                while length < unit_bytes and documents != documents_left and not skipped_bytes:
                    if file.format == "conllu":  # Too many lines to read them one by one.
                        parts += stream.read(unit_bytes), stream.readline(_CHUNK_BYTES)
                        length = sum(map(len, parts))
                    part, skipped_bytes, skipped_lines = _next_document(stream, file.format)
                    if not part and not skipped_bytes:
                        break
                    if documents_left and b"\r" in part.replace(b"\r\n", b"").rstrip():
                        raise StepError(
                            f"{file.url} has lines that end in a lone CR, which --max-documents "
                            "cannot count. Save it with LF or CRLF line ends."
                        )
                    parts.append(part)
                    length += len(part)
                    documents += bool(skipped_bytes or part.strip(b" \t\r\n\xef\xbb\xbf"))
            except DAMAGE as error:
                line += sum(part.count(b"\n") for part in parts)
                raise damaged_file(f"{file.url}, line {line}", error) from None
            if not length and not skipped_bytes:
                return
            data = b"".join(parts)
            if not offset:
                require_text(data, file.url)
            if skipped_bytes and file.format == "conllu":
                raise StepError(
                    f"{file.url}, after line {line}: a sentence is over "
                    f"{LONGEST_DOCUMENT_BYTES >> 20} MB. End each sentence with a blank line."
                )
            yield FileUnit(
                input=index,
                number=number,
                url=file.url,
                fingerprint=sha256(data).hexdigest(),
                format=file.format,
                offset=offset,
                length=length,
                first_line=line,
                documents=documents,
                oversized=bool(skipped_bytes),
                columns=columns,
            )
            if file.format == "conllu" and b"global.columns" in data:
                for comment in _COLUMNS_COMMENT.findall(data):
                    columns = comment.decode(errors="replace")
            number += 1
            offset += length + skipped_bytes
            line += data.count(b"\n") + skipped_lines
            if documents_left is not None:
                documents_left -= documents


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
