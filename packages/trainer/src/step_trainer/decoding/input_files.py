"""The inputs of `predict`: the lines, sources or CoNLL-U sentences of a file, as they come."""

import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, groupby
from typing import Any, NamedTuple

import treeops
from step_datagen import (
    PairFormat,
    StepError,
    format_of,
    is_conllu,
    is_wrapped,
    may_be_header,
    read_source_records,
)
from step_datagen.console import FlagGroup, add_flags, warn_of_no_effect
from step_datagen.storage import read_line_groups, shown_name
from step_trainer.decoding.documents import sources_of
from step_trainer.decoding.punctuation import ends_in_stop
from step_trainer.formats.model_card import ModelCard

_PAIR = re.compile(r'\s*\{\s*".*":|.*\S\t\S')
_MOST_INPUTS = 1024
_MOST_CHARACTERS = 256 << 10
_LONGEST_PARAGRAPH = 200
"""In lines. A file without blank lines is not held in memory whole."""

log = logging.getLogger(__name__)


class Input(NamedTuple):
    place: str
    """As in `notes.jsonl, line 3`."""
    source: str
    other_keys: Mapping[str, Any] = {}
    """Those of its record, such as an id."""
    words: Sequence[str] = ()
    """Those of a CoNLL-U sentence, whose `source` is the sentence as it was written."""
    is_wrapped: bool = False
    """Whether it is a paragraph of a text file, and so has as many lines there as in `source`."""


class _Lines:
    """A file's lines. `drained` says that the next may have to be waited for."""

    def __init__(self, groups: Iterator[list[str]], is_file: bool) -> None:
        self.first = next(groups, [])
        if is_file:  # A last line without a line break comes in a group of its own.
            self.first += next(groups, [])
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
        choices=("text", "wrapped", "conllu", "tsv", "csv", "json", "parquet"),
        help="text has an input on each line, and wrapped has blank lines between them "
        "(default: by the extension and the first lines)",
    )


def read_inputs(
    file: str,
    file_format: str | None = None,
    pair_format: PairFormat = PairFormat(),
    may_be_wrapped: bool = False,
) -> Iterator[list[Input]]:
    """The inputs in batches. A batch ends where the next input may have to be waited for."""
    is_parquet = (file_format or format_of(file)) == "parquet"
    lines = _Lines(iter(()) if is_parquet else read_line_groups(file), os.path.isfile(file))
    if not file_format:
        file_format = _choose_format(file, lines.first, pair_format)
        if file_format == "text" and may_be_wrapped and is_wrapped(lines.first):
            log.info(
                "reading %s by paragraphs, as its lines are wrapped. For an input on each line, "
                "pass --input-format text.",
                shown_name(file),
            )
            file_format = "wrapped"
    if file_format in ("text", "wrapped", "conllu"):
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


def takes_prose(card: ModelCard, by_sentence: bool | None = None) -> bool:
    """Whether the model takes sentences with stops. Without them, only a line's end ends one."""
    if by_sentence is None:
        by_sentence = card.by_sentence
    return by_sentence and sources_of(card).full_stops is not False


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
    elif file_format == "wrapped":
        for number, paragraph in _paragraphs(lines):
            last = number + len(paragraph) - 1
            place = f"lines {number} to {last}" if last > number else f"line {number}"
            yield Input(f"{name}, {place}", "\n".join(paragraph), is_wrapped=True)
    elif file_format == "conllu":
        for number, tree in enumerate(treeops.parse_conllu(lines, name), 1):
            yield Input(f"{name}, sentence {number}", _as_written(tree), words=tree.forms)
    else:
        for record in read_source_records(lines, file, file_format, pair_format):
            yield Input(f"{name}, {record.place}", record.original, record.others)


def _paragraphs(lines: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
    """Each with the number of its first line. A blank line is a paragraph of its own."""
    for is_blank, group in groupby(enumerate(lines, 1), key=lambda line: not line[1].strip()):
        paragraph: list[str] = []
        for number, line in group:
            if not paragraph:
                first = number
            paragraph.append(line)
            if is_blank or (len(paragraph) >= _LONGEST_PARAGRAPH and ends_in_stop(line.rstrip())):
                yield first, paragraph
                paragraph = []
        if paragraph:
            yield first, paragraph


def _as_written(tree: treeops.Tree) -> str:
    """The sentence with its own spacing or, where the file has none, with the usual one."""
    if tree.text == " ".join(tree.forms):
        tree = replace(tree, comments=())
    return treeops.rewrite(tree).text
