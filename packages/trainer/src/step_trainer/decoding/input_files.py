"""The inputs of `predict`: the lines, sources or CoNLL-U sentences of a file, as they come."""

import argparse
import logging
import re
from collections.abc import Iterator
from itertools import chain
from unicodedata import normalize

import step_datagen
import treeops
from step_datagen import (
    PairFormat,
    StepError,
    format_of,
    is_conllu,
    may_be_header,
    read_sources,
)
from step_datagen.console import add_flags, warn_of_no_effect
from step_datagen.storage import read_line_groups, shown_name

_PAIR = re.compile(r'\s*\{\s*".*":|.*\S\t\S')
_MOST_AT_ONCE = 1024

log = logging.getLogger(__name__)


class _Lines:
    """A file's lines. `drained` says that the next may have to be waited for."""

    def __init__(self, groups: Iterator[list[str]]) -> None:
        self.first = next(groups, [])
        self._groups, self.drained = chain([self.first], groups), False

    def __iter__(self) -> Iterator[str]:
        for group in self._groups:
            for number, line in enumerate(group, 1):
                self.drained = number == len(group)
                yield line
        self.drained = False


def add_input_flags(group: argparse._ArgumentGroup) -> None:
    """The flags that say how `read_input_batches` is to read."""
    add_flags(group, PairFormat, without=["target_column"])
    group.add_argument(
        "--input-format",
        choices=("text", "conllu", "tsv", "csv", "json", "parquet"),
        help="default: by the extension, or else CoNLL-U or one input a line",
    )


def read_input_batches(
    file: str,
    file_format: str | None = None,
    pair_format: PairFormat = PairFormat(),
    split_words: bool = False,
) -> Iterator[dict[str, str]]:
    """The inputs by their places. A batch ends where the next input may have to be waited for."""
    is_parquet = (file_format or format_of(file)) == "parquet"
    lines, name = _Lines(iter(()) if is_parquet else read_line_groups(file)), shown_name(file)
    file_format = file_format or _choose_format(file, lines.first, pair_format)
    if file_format in ("text", "conllu"):
        warn_of_no_effect(
            pair_format, PairFormat(), PairFormat.__struct_fields__, f"on {file_format}"
        )
    if split_words and file_format == "conllu":
        log.warning("Warning: --split-words has no effect on CoNLL-U, which has its words.")
        split_words = False
    batch: dict[str, str] = {}
    for place, source in _sources(lines, file, file_format, pair_format):
        batch[f"{name}, {place}"] = (
            " ".join(step_datagen.split_words(source)) if split_words else source
        )
        if len(batch) == _MOST_AT_ONCE or lines.drained:
            yield batch
            batch = {}
    yield batch


def _choose_format(file: str, first_lines: list[str], pair_format: PairFormat) -> str:
    by_name = format_of(file)
    if by_name and by_name != "tsv":
        return by_name
    if is_conllu(first_lines):
        return "conllu"
    filled = [line for line in first_lines if line.strip()]
    # A `.tsv` of one column is text, unless it may have a header.
    if (
        by_name
        and filled
        and (
            pair_format != PairFormat()
            or any("\t" in line for line in filled)
            or may_be_header([[line] for line in filled])
        )
    ):
        return by_name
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


def _sources(
    lines: _Lines, file: str, file_format: str, pair_format: PairFormat
) -> Iterator[tuple[str, str]]:
    """Each input, after its place."""
    if file_format == "text":
        composed = (normalize("NFC", line.strip()) for line in lines)
        return ((f"line {number}", line) for number, line in enumerate(composed, 1))
    if file_format == "conllu":
        trees = enumerate(treeops.parse_conllu(lines, shown_name(file)), 1)
        return ((f"sentence {number}", " ".join(tree.forms)) for number, tree in trees)
    return read_sources(lines, file, file_format, pair_format)
