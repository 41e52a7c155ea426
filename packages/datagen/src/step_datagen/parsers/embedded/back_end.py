"""Runs the embedded pipeline's two parts directly, without importing spaCy or building a Doc."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain, pairwise
from pathlib import Path

import numpy as np

from step_datagen.errors import StepError
from step_datagen.parsers.embedded.model import ParserModel, Spelling
from step_datagen.parsers.embedded.tokenizer import split_run
from step_datagen.parsers.fingerprint import fingerprint
from treeops import Tree

EMBEDDED_PIPELINE = Path(__file__).parent / "pipeline"
COMPONENT = "step_parser"


def prepare(model: None) -> str:
    return fingerprint(EMBEDDED_PIPELINE / COMPONENT)


def load(model: None, gpu: bool) -> "EmbeddedParser":
    if gpu:
        raise StepError(
            "The embedded parser runs on the CPU only. Ask for no GPU, or choose a parser that "
            "uses one: trankit, or a spaCy pipeline given by --model."
        )
    return EmbeddedParser(ParserModel(EMBEDDED_PIPELINE / COMPONENT))


class EmbeddedParser:
    def __init__(self, model: ParserModel) -> None:
        self._model = model

    def parse(self, paragraphs: Sequence[str]) -> Iterator[Tree | str]:
        spell = cache(spellings)
        words: list[Spelling] = []
        paragraph_bounds = [0]
        for paragraph in paragraphs:
            if runs := paragraph.split():
                words += chain.from_iterable(map(spell, runs))
                paragraph_bounds.append(len(words))
        bounds, positions, relations, lemmas, _ = self._model.analyse(words, paragraph_bounds)
        forms = [form for form, _ in words]
        firsts = np.repeat(bounds[:-1], np.diff(bounds))
        heads = np.where(positions == np.arange(len(words)), 0, positions - firsts + 1).tolist()
        for start, end in pairwise(bounds):
            yield Tree(forms[start:end], heads[start:end], relations[start:end], lemmas[start:end])


def spellings(run: str) -> list[Spelling]:
    """The words of a text without spaces, which a space is taken to follow."""
    *inner, last = split_run(run)
    return [*((form, False) for form in inner), (last, True)]
