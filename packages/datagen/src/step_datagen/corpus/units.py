"""Units of work. They follow from the input's content and the settings alone.

A unit only says where its input lies. The worker reads it there, so no text passes through the
driver, and doing a unit twice is harmless.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from hashlib import sha256
from io import BufferedIOBase

import numpy as np
from msgspec import Struct, msgpack

from step_datagen.corpus.inputs import TreeFolder
from step_datagen.corpus.parquet import ParquetText
from step_datagen.errors import StepError, without_secrets
from step_datagen.forest.conllu import read_forest
from step_datagen.forest.forest import Forest
from step_datagen.forest.ragged import Array
from step_datagen.formats.counts import BAD_SENTENCE, Counts
from step_datagen.formats.manifest import InputRecord, ShardRecord
from step_datagen.formats.shards import TreeShard, read_shard
from step_datagen.settings import InputFormat
from step_datagen.storage.folder import Folder
from step_datagen.storage.text_files import (
    DAMAGE,
    decode,
    open_bytes,
    skip_to,
    with_lf_ends,
    without_query,
)
from treeops import TreeopsError

LONGEST_DOCUMENT_BYTES = 16 << 20


class BadInput(StepError):
    """A fault in a unit's text, which the user may mend in place before resuming."""

    unit: "Unit"


class _Unit(Struct, frozen=True, kw_only=True):
    input: int
    url: str
    number: int = 0
    fingerprint: str = ""
    limit: int | None = None
    """The most sentences to take."""

    @property
    def name(self) -> str:
        return f"{self.input:05d}-{self.number:05d}"


class FileUnit(_Unit, frozen=True, kw_only=True):
    """Whole documents or sentences: a range of a file's decompressed bytes, or of its rows."""

    format: InputFormat
    offset: int = 0
    length: int = 0
    first_line: int = 1
    documents: int = 0
    oversized: bool = False
    """The range is followed by a document that is too long to be read."""
    is_array: bool = False
    """The range is a whole file of one JSON array, whose first `documents` items count."""
    columns: str = ""
    """The comment `# global.columns` of CoNLL-U Plus, if one stands before the range."""
    text_field: str = ""
    """The column of a Parquet file."""
    first_document: int = 1
    """The number of its first document of text, within the file."""
    new_document: str = ""
    """The last comment `# newdoc` before the range."""

    def conllu_forest(self, data: bytes, bad: Counts | None = None, whole: bool = True) -> Forest:
        """The trees in this unit's bytes. Faulty sentences are counted in `bad`, or refused."""
        before = "".join(f"{line}\n\n" for line in (self.columns, self.new_document) if line)
        name, line = without_secrets(self.url), self.first_line - before.count("\n")
        if bad is not None:
            text = before + with_lf_ends(data.decode("utf-8-sig", "surrogateescape"))
            return read_forest(
                text, name, line, self.limit, whole, lambda _: bad.skip(BAD_SENTENCE)
            )
        try:
            text = before + decode(data, name, self.first_line)
            return read_forest(text, name, line, self.limit, whole)
        except (StepError, TreeopsError) as error:
            raise BadInput(str(error)) from None


class TreeUnit(_Unit, frozen=True, kw_only=True):
    """One shard of a folder of trees."""

    shard: ShardRecord
    first_sentence: int
    """How many sentences of the job come before it."""
    repeats: bytes = b""
    """One bit for each sentence, set if an earlier one has the same words. Empty for none."""

    def is_repeat(self, sentences: int) -> Array:
        bits = np.frombuffer(self.repeats or b"\0", np.uint8)
        return np.unpackbits(bits, count=sentences).astype(bool)  # It pads with zeros.

    def read(self, whole: bool = False) -> Forest:
        return read_shard(Folder(self.url), self.shard, TreeShard).forest(whole).first(self.limit)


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
        self._column: ParquetText | None = None

    def read(self, unit: FileUnit) -> bytes:
        """The unit's bytes. Those of Parquet are a MessagePack list of texts with ids."""
        if unit.format == "parquet":
            return self._read_rows(unit)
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
        self._stream = self._column = None
        self._open.close()

    def _read_rows(self, unit: FileUnit) -> bytes:
        if self._column is None or self._column.url != unit.url:
            self.close()
            self._column = self._open.enter_context(closing(ParquetText(unit.url, unit.text_field)))
        stored = self._column.range(unit.offset, unit.offset + unit.length)
        if stored.fingerprint != unit.fingerprint:
            raise changed_input(unit.url)
        return msgpack.encode(self._column.read(unit.offset, unit.length))
