"""Inputs that can be read only once or only here: standard input, and Python's objects.

Workers read their units from files, and a resumed job must find the same. So such an input is first
written to a file beside the output.
"""

import json
import logging
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain, count, islice
from typing import Any

from step_datagen.console.progress import with_progress
from step_datagen.corpus.arrow_rows import arrow_rows
from step_datagen.corpus.documents import field_of
from step_datagen.corpus.line_formats import is_conllu, is_json
from step_datagen.errors import StepError
from step_datagen.settings import ParseSettings
from step_datagen.storage.folder import Folder, file_system
from step_datagen.storage.locks import lock
from step_datagen.storage.paths import Paths
from step_datagen.storage.text_files import with_lf_ends
from treeops import Tree, format_conllu

_CHUNK_BYTES = 1 << 20
_COMPRESSED = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd")

logger = logging.getLogger(__name__)


class Documents:
    """Any iterable of texts, of records with a text, or of trees, as an input.

    A bare list of strings is taken for paths, and this says that it is not.
    """

    def __init__(self, items: Iterable[str | Tree | Mapping[str, Any]]) -> None:
        if isinstance(items, str):
            raise TypeError("Documents takes a list of texts, not one string")
        if isinstance(items, Mapping):
            raise StepError(f"name one split or column of this table: {', '.join(map(str, items))}")
        self.items = items


Inputs = Paths | Documents | Iterable[Tree] | Iterable[Mapping[str, Any]]


@contextmanager
def as_paths(inputs: Inputs, settings: ParseSettings, out: Folder) -> Iterator[list[str]]:
    """The inputs as paths. Those that are no files are written beside `out` for the time."""
    parent, _, name = out.url.rpartition("/")
    spool = Folder(f"{parent}/.{name}.step-input")
    paths: list[str] = []
    names: dict[str, str] = {}
    with ExitStack() as stack:
        for source in _sources(inputs):
            if isinstance(source, str) and source != "-":
                paths.append(source)
                continue
            if not names:
                stack.enter_context(_own_folder(spool, out))
            if isinstance(source, Documents) and settings.input_format:
                raise StepError("input_format is for files. Leave it out for Python's objects.")
            extension, chunks = (
                _standard_input(settings) if source == "-" else _lines(source, settings)
            )
            paths.append(
                f"{spool.url}/{'stdin' if source == '-' else 'documents'}-{len(paths)}{extension}"
            )
            files, path = file_system(paths[-1])
            with files.open(path, "wb") as file:
                for chunk in chunks:
                    file.write(chunk)
            names[paths[-1]] = "standard input" if source == "-" else "the documents"
        try:
            yield paths
        except StepError as error:
            for path, shown in names.items():
                error.args = (str(error).replace(path, shown),)
            raise


@contextmanager
def _own_folder(spool: Folder, out: Folder) -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(lock(spool, "lock", out, wait=False))
        try:
            yield
        finally:
            stack.close()
            Folder(spool.url.rpartition("/")[0] or "/").remove(spool.url.rpartition("/")[2])


def _sources(inputs: Any) -> list[Any]:
    """Paths as strings, and `Documents`."""
    if isinstance(inputs, str | os.PathLike):
        return [os.fspath(inputs)]
    if isinstance(inputs, Documents):
        return [inputs]
    is_table = any(hasattr(inputs, name) for name in ("to_batches", "itertuples"))
    if is_table or _is_ray_dataset(inputs) or isinstance(inputs, Mapping):
        return [Documents(inputs)]
    if not isinstance(inputs, Iterable):
        raise StepError(f"{inputs!r:.40} is no path, tree or record. Wrap texts in Documents(...).")
    rest = iter(inputs)
    for first in rest:
        if isinstance(first, Tree | Mapping):
            return [Documents(chain([first], rest))]
        if isinstance(first, str) and _is_prose(first):
            raise StepError(f"{first[:40]!r} is no file. For texts, wrap them in Documents(...).")
        return [source for item in (first, *rest) for source in _sources(item)]
    return []


def _is_prose(text: str) -> bool:
    has_extension = re.search(r"[.][a-z]{2,8}$|[*]|://", text)
    return " " in text and not has_extension and not os.path.exists(text)


def _is_ray_dataset(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("ray.data"), "Dataset", ()))


def _standard_input(settings: ParseSettings) -> tuple[str, Iterator[bytes]]:
    """It has no extension to tell its format, so its first lines do, unless a flag does."""
    chunks = iter(partial(sys.stdin.buffer.read, _CHUNK_BYTES), b"")
    start = next(chunks, b"")
    if start.startswith(_COMPRESSED):
        raise StepError("standard input is compressed. Pipe it through zcat or zstdcat first.")
    lines = with_lf_ends(start.decode("utf-8-sig", "replace")).split("\n")
    extension = ".conllu" if is_conllu(lines) else ".jsonl" if is_json(lines) else ".txt"
    if start.startswith(b"PAR1\x15"):
        extension = ".parquet"
    if not settings.input_format:
        logger.info("Reading standard input as a %s file; --input-format changes that.", extension)
    return extension, chain([start], chunks)


def _lines(documents: Documents, settings: ParseSettings) -> tuple[str, Iterator[bytes]]:
    items: Any = documents.items
    if hasattr(items, "to_batches"):  # pyarrow
        wanted = ("id", settings.text_field, settings.text_field.partition(".")[0])
        names = [name for name in items.schema.names if name in wanted]
        if set(names) <= {"id"}:  # The message about the missing text lists them all.
            names = items.schema.names
        items = arrow_rows(batch.select(names) for batch in items.to_batches())
    elif hasattr(items, "itertuples"):  # pandas
        columns = list(items.columns)
        items = (dict(zip(columns, row, strict=True)) for row in items.itertuples(False, None))
    elif _is_ray_dataset(items):
        items = items.copy(items, _deep_copy=True)
        items.context.execution_options.preserve_order = True
        items = items.iter_rows()
    rest, field = iter(with_progress(items, "read", "item", None)), settings.text_field
    first = list(islice(rest, 1))
    of_trees = bool(first) and isinstance(first[0], Tree)

    def checked(number: int, item: Any) -> Any:
        text = field_of(item, field) if isinstance(item, Mapping) else item
        if of_trees and isinstance(item, Tree):
            return item
        if of_trees or not (isinstance(text, str) or settings.skip_bad_lines):
            keys = f" Its keys: {', '.join(map(str, item))}." if isinstance(item, Mapping) else ""
            wanted = "tree, as the first is" if of_trees else f"text, or record with a {field!r}"
            raise StepError(f"item {number} of the input is no {wanted}.{keys}")
        record = {field: text if isinstance(text, str) else None}
        has_id = isinstance(item, Mapping) and isinstance(item.get("id"), str | int)
        return {"id": item["id"], **record} if has_id else record

    most = settings.max_sentences if of_trees else settings.max_documents
    items = map(checked, count(1), islice(chain(first, rest), most))
    if of_trees:
        return ".conllu", map(str.encode, format_conllu(items))
    return ".jsonl", (json.dumps(record).encode() + b"\n" for record in items)
