"""`show` and `export`: a folder's contents, for people and for other programs."""

import gzip
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import islice
from typing import Any, BinaryIO

import msgspec
import zstandard

from step_datagen.console.progress import with_progress
from step_datagen.corpus.parquet import import_parquet
from step_datagen.errors import StepError
from step_datagen.formats.instances import Instance, Instances
from step_datagen.formats.manifest import SPLITS, TreesManifest, read_manifest
from step_datagen.formats.trees import Trees
from step_datagen.inspection.prompts import Prompter
from step_datagen.storage.folder import Folder, file_system, is_local
from step_datagen.storage.ownership import require_ours, text_marker
from step_datagen.storage.text_files import compression_of
from treeops import Tree, draw, format_conllu

_EXPORTED = "step-datagen export --by-split wrote this folder.\n"
_ROWS_IN_A_GROUP = 20_000
_TAG_COLUMNS = ("upos", "xpos", "features", "misc")

logger = logging.getLogger(__name__)


def show(folder: str, as_json: bool, limit: int | None, split: str | None) -> None:
    for item in islice(_contents(folder, split)[0], limit):
        sys.stdout.buffer.write(_json_line(_row(item)) if as_json else _readable(item).encode())


def export(
    folder: str, file_format: str, out: str | None, split: str | None, overwrite: bool
) -> None:
    items, count, of_trees = _contents(folder, split)
    if file_format == "conllu" and not of_trees:
        raise StepError(
            f"{folder} holds instances, and CoNLL-U holds trees. Export a folder that parse wrote, "
            "or choose jsonl or parquet."
        )
    if file_format == "prompts" and of_trees:
        raise StepError(f"{folder} holds trees, and prompts need instances. Run generate first.")
    row_of = Prompter(Instances(folder)).row if file_format == "prompts" else _table_row
    if file_format == "parquet" and out is None and sys.stdout.isatty():
        raise StepError("Parquet is binary. Give --out FILE.")
    if not of_trees and split is None and count > Instances(folder).count("train"):
        logger.warning(
            "Dev and test are in the same file as train, told apart by the column `split`. "
            "--by-split writes a file for each."
        )
    items = with_progress(items, "export", "row", count)
    with nullcontext(sys.stdout.buffer) if out is None else new_file(out, overwrite) as output:
        if file_format == "parquet":
            _write_parquet(map(row_of, items), of_trees, output)
        elif file_format == "conllu":
            for sentence in format_conllu(items):
                output.write(sentence.encode())
        else:
            for item in items:
                output.write(_json_line(row_of(item)))


def export_by_split(folder: str, file_format: str, out: str | None, overwrite: bool) -> None:
    """Write one file for each split into the folder `out`, which `datasets` loads as such."""
    if out is None:
        raise StepError("--by-split writes several files. Give --out a folder.")
    extension = "jsonl" if file_format == "prompts" else file_format
    target, names = Folder(out), {split: f"{split}.{extension}" for split in SPLITS}
    filled = [split for split in SPLITS if _contents(folder, split)[1]]
    # One marker for each format, since a user's `train.jsonl` may lie beside our `train.parquet`.
    marker = f".step-export-{extension}"
    require_ours(target, text_marker(marker, _EXPORTED), names=[marker, *names.values()])
    for name in filter(target.has, names.values()):
        if not overwrite:
            raise StepError(f"{target}/{name} exists. Choose another folder, or pass --overwrite.")
    target.write(marker, _EXPORTED.encode())
    for split, name in names.items():
        if split in filled:
            export(folder, file_format, f"{target}/{name}", split, overwrite)
        else:  # An earlier export's would be loaded with ours.
            target.remove(name)


def _contents(folder: str, split: str | None) -> tuple[Iterator[Any], int, bool]:
    """The trees or instances, how many there are, and whether they are trees."""
    if isinstance(read_manifest(Folder(folder)), TreesManifest):
        if split:
            raise StepError(f"{folder} holds trees, and only instances have splits")
        trees = Trees(folder)
        return iter(trees), len(trees), True
    instances = Instances(folder)
    return instances.read(split), instances.count(split), False


def _row(item: Tree | Instance) -> dict[str, Any]:
    if isinstance(item, Tree):
        row = {name: getattr(item, name) for name in ("forms", "lemmas", "heads", "relations")}
        row |= {name: getattr(item, name) or ["_"] * len(item) for name in _TAG_COLUMNS}
        multiwords = [token._asdict() for token in item.multiwords]
        return row | {"multiwords": multiwords, "text": item.text, "document": item.document}
    names = "rules", "source", "target", "source_ids", "target_ids", "split"
    return {name: getattr(item, name) for name in names}


def _table_row(item: Tree | Instance) -> dict[str, Any]:
    """A table needs the same columns in every row, so the rules become a list."""
    row = _row(item)
    if "rules" in row:
        row["rules"] = [{"relation": r, "operation": name} for r, name in row["rules"].items()]
    return row


def _json_line(row: dict[str, Any]) -> bytes:
    return msgspec.json.encode(row) + b"\n"


def _readable(item: Tree | Instance) -> str:
    if isinstance(item, Tree):
        text = f"{item.text or ' '.join(item.forms)}\n{draw(item)}"
    else:
        rules = " ".join(f"{relation}={name}" for relation, name in item.rules.items())
        lines = {"split": item.split, "rules": rules, "source": item.source, "target": item.target}
        text = "\n".join(f"{label:6}  {value}" for label, value in lines.items() if value)
    # A treebank can hold escape characters, which a terminal would obey.
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text) + "\n\n"


def _write_parquet(rows: Iterator[dict[str, Any]], of_trees: bool, output: BinaryIO) -> None:
    parquet = import_parquet()
    import pyarrow as pa

    text, texts, numbers = pa.string(), pa.list_(pa.string()), pa.list_(pa.int32())
    rules = pa.list_(pa.struct({"relation": text, "operation": text}))
    if of_trees:
        columns = {"forms": texts, "lemmas": texts, "heads": numbers, "relations": texts}
        token = pa.struct({"first": pa.int32(), "last": pa.int32(), "form": text, "misc": text})
        columns |= dict.fromkeys(_TAG_COLUMNS, texts)
        columns |= {"multiwords": pa.list_(token), "text": text, "document": text}
    else:
        columns = {"rules": rules, "source": text, "target": text}
        columns |= {"source_ids": numbers, "target_ids": numbers, "split": text}
    schema = pa.schema(columns)
    with parquet.ParquetWriter(output, schema, compression="zstd") as writer:
        while group := list(islice(rows, _ROWS_IN_A_GROUP)):
            writer.write_table(pa.Table.from_pylist(group, schema))


@contextmanager
def new_file(url: str, overwrite: bool) -> Iterator[BinaryIO]:
    """A file that appears only when it is whole, compressed if its name says so."""
    files, path = file_system(url)
    if files.isdir(path):
        raise StepError(f"{url} is a folder. Name a file.")
    parent, _, name = (path if is_local(files) else url).rpartition("/")
    folder = Folder(parent or "/")
    if not overwrite and folder.has(name):
        raise StepError(f"{url} exists. Choose another name, or pass --overwrite.")
    folder.remove_partials(name)
    with folder.new_file(name) as file, _compressing(file, url) as output:
        yield output


def _compressing(file: BinaryIO, url: str) -> Any:
    if compression_of(url) == ".gz":
        return gzip.GzipFile("", "wb", 6, file, mtime=0)
    return zstandard.open(file, "wb") if compression_of(url) else nullcontext(file)
