"""`predict`: a model's output for each line, pair or CoNLL-U sentence of a file, as they come."""

import logging
import re
from collections.abc import Iterator, Mapping
from itertools import chain
from unicodedata import normalize

import step_datagen
import treeops
from step_datagen.console.flags import warn_of_no_effect
from step_datagen.console.progress import Interval
from step_datagen.storage.text_files import read_line_groups, shown_name
from step_trainer.data.pair_files import format_of, names_a_source, read_sources
from step_trainer.model.model import Model
from step_trainer.settings import DecodeSettings, PairFormat

_CONLLU = re.compile(r"\d+\t(?:[^\t]*\t){5}|#\s*(?:global\.columns|sent_id|text)\s*=|# newdoc")
_PAIR = re.compile(r'\s*\{\s*".*":|.*\S\t\S')
_MOST_AT_ONCE = 1024

log = logging.getLogger(__name__)


class _Lines:
    """A file's lines. `drained` says that the next may have to be waited for."""

    def __init__(self, file: str) -> None:
        groups = read_line_groups(file)
        self.first = next(groups, [])
        self._groups, self.drained = chain([self.first], groups), False

    def __iter__(self) -> Iterator[str]:
        for group in self._groups:
            for number, line in enumerate(group, 1):
                self.drained = number == len(group)
                yield line
        self.drained = False


def predict_file(
    model: Model,
    file: str,
    rules: Mapping[str, str],
    settings: DecodeSettings,
    split_words: bool,
    file_format: str | None = None,
    pair_format: PairFormat = PairFormat(),
) -> Iterator[list[str]]:
    """One line of output for each input, a batch at a time. A blank line stays blank."""
    lines, name = _Lines(file), shown_name(file)
    file_format = file_format or _guess_format(file, lines.first)
    if file_format in ("text", "conllu"):
        warn_of_no_effect(
            pair_format, PairFormat(), PairFormat.__struct_fields__, f"on {file_format}"
        )
    if split_words and file_format == "conllu":
        log.warning("Warning: --split-words has no effect on CoNLL-U, which has its words.")
        split_words = False
    batch: dict[str, str] = {}
    progress, done = Interval(), 0
    for place, source in _sources(lines, name, file_format, pair_format):
        batch[f"{name}, {place}"] = (
            " ".join(step_datagen.split_words(source)) if split_words else source
        )
        if len(batch) == _MOST_AT_ONCE or lines.drained:
            yield _outputs(model, batch, rules, settings)
            done, batch = done + len(batch), {}
            if progress.due():
                log.info("%d outputs so far", done)
    yield _outputs(model, batch, rules, settings)


def _guess_format(file: str, first_lines: list[str]) -> str:
    by_name = format_of(file)
    if by_name in ("json", "csv"):
        return by_name
    if any(map(_CONLLU.match, first_lines)):
        return "conllu"
    # A `.tsv` of one column is text, unless it has a header.
    if by_name and (
        any("\t" in line for line in first_lines) or any(map(names_a_source, first_lines[:1]))
    ):
        return by_name
    if (
        first_lines
        and all(_PAIR.match(line) for line in first_lines if line.strip())
        and any(first_lines)
    ):
        log.warning(
            "Warning: the model gets each line whole. If the lines are pairs or JSON, pass "
            "--input-format tsv or json."
        )
    return "text"


def _sources(
    lines: _Lines, name: str, file_format: str, pair_format: PairFormat
) -> Iterator[tuple[str, str]]:
    """Each input, after its place."""
    if file_format == "text":
        composed = (normalize("NFC", line.strip()) for line in lines)
        return ((f"line {number}", line) for number, line in enumerate(composed, 1))
    if file_format == "conllu":
        trees = enumerate(treeops.parse_conllu(lines, name), 1)
        return ((f"sentence {number}", " ".join(tree.forms)) for number, tree in trees)
    return read_sources(lines, name, file_format, pair_format)


def _outputs(
    model: Model, batch: Mapping[str, str], rules: Mapping[str, str], settings: DecodeSettings
) -> list[str]:
    filled = {place: source for place, source in batch.items() if source}
    outputs = model.predict_placed(list(filled.values()), list(filled), rules, settings)
    by_place = dict(zip(filled, outputs, strict=True))
    return [by_place.get(p, "").replace("\n", "&#10;").replace("\r", "&#13;") for p in batch]
