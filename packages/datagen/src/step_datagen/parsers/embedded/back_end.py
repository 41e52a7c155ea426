"""Runs the embedded parser, or one that `train-parser` wrote, without importing spaCy."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import chain, repeat
from operator import itemgetter
from pathlib import Path

import numpy as np

from step_datagen.errors import StepError
from step_datagen.forest.forest import Forest
from step_datagen.parsers.embedded.model import LEXICON_FILE, WEIGHTS_FILE, ParserModel, Spelling
from step_datagen.parsers.embedded.tokenizer import split_run
from step_datagen.parsers.fingerprint import fingerprint
from treeops import Tree

EMBEDDED_PIPELINE = Path(__file__).parent / "pipeline"
COMPONENT = "step_parser"
INT8 = "int8-"
"""Starts the fingerprint of our own parsers, whose trees do not depend on their neighbours."""


def prepare(model: str | None) -> str:
    if model is not None:
        ParserModel(_folder(model))
    return INT8 + fingerprint(*(_folder(model) / file for file in (LEXICON_FILE, WEIGHTS_FILE)))


def fp32_fingerprint() -> str:
    """That of the embedded parser as the first release ran it. A job goes on with its own."""
    return fingerprint(EMBEDDED_PIPELINE / COMPONENT)


def load(model: str | None, gpu: bool, in_fp32: bool = False) -> "EmbeddedParser":
    if gpu:
        raise StepError(
            "The embedded parser runs on the CPU only. Ask for no GPU, or choose a parser that "
            "uses one: trankit, or a spaCy pipeline given by --model."
        )
    return EmbeddedParser(ParserModel(_folder(model), in_fp32))


def _folder(model: str | None) -> Path:
    return EMBEDDED_PIPELINE / COMPONENT if model is None else Path(model)


class EmbeddedParser:
    def __init__(self, model: ParserModel) -> None:
        self._model = model

    def parse(self, paragraphs: Sequence[str]) -> Iterator[Tree | str]:
        return self.parse_to_forest(paragraphs).trees()

    def parse_to_forest(self, paragraphs: Sequence[str]) -> Forest:
        """`parse` without an object for each sentence, which would add a tenth to the time."""
        learnt = self._model.lexicon.tokenizer
        spell = cache(partial(spellings, split=learnt.split_run) if learnt else spellings)
        words: list[Spelling] = []
        paragraph_bounds = [0]
        for paragraph in paragraphs:
            if runs := paragraph.split():
                tokens = chain.from_iterable(map(spell, runs))
                words += learnt.expand(list(tokens)) if learnt else tokens
                paragraph_bounds.append(len(words))
        bounds, positions, relations, lemmas, _ = self._model.analyse(words, paragraph_bounds)
        lengths = np.diff(bounds)
        firsts = np.repeat(np.array(bounds[:-1], int), lengths)
        heads = np.where(positions == np.arange(len(words)), 0, positions - firsts + 1)
        cells = [""] * (3 * len(words))
        cells[::3], cells[1::3], cells[2::3] = map(itemgetter(0), words), lemmas, relations
        return Forest.of_cells(lengths, heads, cells)


def spellings(run: str, split: Callable[[str], list[str]] = split_run) -> list[Spelling]:
    """The words of a text without spaces, which a space is taken to follow."""
    *inner, last = split(run)
    return [*zip(inner, repeat(False)), (last, True)]
