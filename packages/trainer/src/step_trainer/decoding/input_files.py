"""The inputs of `predict`: the lines, sources or CoNLL-U sentences of a file, as they come."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import treeops
from step_datagen import (
    PairFormat,
    StepError,
    format_of,
    is_conllu,
    may_be_header,
    read_source_records,
)
from step_datagen.console import FlagGroup, add_flags, warn_of_no_effect
from step_datagen.storage import read_line_groups, shown_name

_PAIR = re.compile(r'\s*\{\s*".*":|.*\S\t\S')
_MOST_INPUTS = 1024
_MOST_CHARACTERS = 256 << 10

log = logging.getLogger(__name__)


class Input(NamedTuple):
    place: str
    """As in `notes.jsonl, line 3`."""
    source: str
    other_keys: Mapping[str, Any] = {}
    """Those of its record, such as an id."""
    words: Sequence[str] = ()
    """Those of a CoNLL-U sentence, whose `source` is the sentence as it was written."""


class _Lines:
    """A file's lines. `drained` says that the next may have to be waited for."""

    def __init__(self, groups: Iterator[list[str]]) -> None:
        self.first = next(groups, [])
        self.drained = False
        self._groups = chain([self.first], groups)

    def __iter__(self) -> Iterator[str]:
        for group in self._groups:
            for number, line in enumerate(group, 1):
                self.drained = number == len(group)
                yield line
        self.drained = False


def add_input_flags(group: FlagGroup) -> None:
    """The flags that say how `read_inputs` is to read."""
    add_flags(group, PairFormat, without=["target_column"])
    group.add_argument(
        "--input-format",
        choices=("text", "conllu", "tsv", "csv", "json", "parquet"),
        help="default: by the extension, or else CoNLL-U or one input a line",
    )


def read_inputs(
    file: str, file_format: str | None = None, pair_format: PairFormat = PairFormat()
) -> Iterator[list[Input]]:
    """The inputs in batches. A batch ends where the next input may have to be waited for."""
    is_parquet = (file_format or format_of(file)) == "parquet"
    lines = _Lines(iter(()) if is_parquet else read_line_groups(file))
    file_format = file_format or _choose_format(file, lines.first, pair_format)
    if file_format in ("text", "conllu"):
        warn_of_no_effect(
            pair_format, PairFormat(), PairFormat.__struct_fields__, f"on {file_format}"
        )
    batch: list[Input] = []
    characters = 0
    for item in _inputs(lines, file, file_format, pair_format):
        batch.append(item)
        characters += len(item.source)
        if len(batch) == _MOST_INPUTS or characters >= _MOST_CHARACTERS or lines.drained:
            yield batch
            batch = []
            characters = 0
    yield batch


def read_input_batches(
    file: str, file_format: str | None = None, pair_format: PairFormat = PairFormat()
) -> Iterator[dict[str, str]]:
    """The sources of `read_inputs`, by their places."""
    for batch in read_inputs(file, file_format, pair_format):
        yield {item.place: item.source for item in batch}


def _choose_format(file: str, first_lines: list[str], pair_format: PairFormat) -> str:
    by_name = format_of(file)
    if by_name and by_name != "tsv":
        return by_name
    if is_conllu(first_lines):
        return "conllu"
    filled = [line for line in first_lines if line.strip()]
    if by_name == "tsv" and filled and _is_table(filled, pair_format):
        return "tsv"
    if filled and pair_format.source_column:
        raise StepError(
            f"{shown_name(file)} is read as lines, which have no columns. For --source-column, "
            "name its format with --input-format."
        )
    if filled and all(map(_PAIR.match, filled)):
        log.warning(
            "Warning: the model gets each line whole. If the lines are pairs or JSON, pass "
            "--input-format tsv or json."
        )
    return "text"


def _is_table(lines: list[str], pair_format: PairFormat) -> bool:
    """A `.tsv` of one column is text, unless it may have a header or a flag describes it."""
    has_columns = any("\t" in line for line in lines)
    return has_columns or pair_format != PairFormat() or may_be_header([[line] for line in lines])


def _inputs(lines: _Lines, file: str, file_format: str, pair_format: PairFormat) -> Iterator[Input]:
    name = shown_name(file)
    if file_format == "text":
        for number, line in enumerate(lines, 1):
            yield Input(f"{name}, line {number}", line)
    elif file_format == "conllu":
        for number, tree in enumerate(treeops.parse_conllu(lines, name), 1):
            yield Input(f"{name}, sentence {number}", _as_written(tree), words=tree.forms)
    else:
        for record in read_source_records(lines, file, file_format, pair_format):
            yield Input(f"{name}, {record.place}", record.original, record.others)


def _as_written(tree: treeops.Tree) -> str:
    """The sentence with its own spacing or, where the file has none, with the usual one."""
    if tree.text == " ".join(tree.forms):
        tree = replace(tree, comments=())
    return treeops.rewrite(tree).text
