"""Runs the embedded parser, or one that `train-parser` wrote, without importing spaCy."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path

import numpy as np

from step_datagen.errors import StepError
from step_datagen.forest.annotations import NO_SPACE, Annotations
from step_datagen.forest.forest import Forest
from step_datagen.forest.ragged import Array, ranges, starts_of
from step_datagen.parsers import Parser, fingerprint
from step_datagen.parsers.embedded.model import LEXICON_FILE, WEIGHTS_FILE, Analysis, ParserModel
from step_datagen.parsers.embedded.words import Words
from step_datagen.parsers.footnotes import with_marks, without_marks
from treeops import Tree

EMBEDDED_PIPELINE = Path(__file__).parent / "pipeline"
COMPONENT = "step_parser"


def prepare(model: str | None) -> str:
    if model is not None:
        ParserModel(_folder(model))
    return "int8-" + fingerprint(*(_folder(model) / file for file in (LEXICON_FILE, WEIGHTS_FILE)))


def load(model: str | None, gpu: bool) -> "EmbeddedParser":
    if gpu:
        raise StepError(
            "The embedded parser runs on the CPU only. Ask for no GPU, or choose a parser that "
            "uses one: trankit, or spacy with a pipeline as --model."
        )
    return EmbeddedParser(ParserModel(_folder(model)))


def _folder(model: str | None) -> Path:
    return EMBEDDED_PIPELINE / COMPONENT if model is None else Path(model)


class EmbeddedParser(Parser):
    def __init__(self, model: ParserModel) -> None:
        self._model = model

    def parse_paragraphs(self, paragraphs: Sequence[str]) -> Iterator[list[Tree | str]]:
        forest, sizes = self._parse(paragraphs)
        trees = forest.trees()
        return (list(islice(trees, size)) for size in sizes.tolist())

    def parse_to_forest(self, paragraphs: Sequence[str], documents: Sequence[str]) -> Forest:
        """`parse` without an object for each sentence, which would add a tenth to the time."""
        forest, sizes = self._parse(paragraphs)
        assert forest.annotations
        forest.annotations.documents = np.array(documents, object).repeat(sizes).tolist()
        return forest

    def parse_words(self, sentences: Sequence[Sequence[str]]) -> Iterator[Tree]:
        """One tree for each list of words."""
        words = Words.of_sentences(sentences)
        analysis = self._model.analyse(words.spellings, words.bounds, range(len(words.spellings)))
        # A sentence that is too long for the network comes in parts, which join the first.
        roots = np.flatnonzero(analysis.heads == np.arange(len(analysis.heads)))
        firsts = roots[roots.searchsorted(words.bounds[:-1])]
        for root in np.setdiff1d(roots, firsts):
            analysis.heads[root] = firsts[firsts.searchsorted(root) - 1]
            analysis.relations[root] = "parataxis"
        return _forest(words, analysis._replace(sentence_bounds=words.bounds)).trees()

    def _parse(self, paragraphs: Sequence[str]) -> tuple[Forest, Array]:
        """The trees, and how many of them each paragraph has."""
        unmarked = list(map(without_marks, paragraphs))
        words = Words.of_paragraphs((each.text for each in unmarked), self._model.lexicon.tokenizer)
        bounds = sorted(set(words.bounds))
        analysis = self._model.analyse(words.spellings, bounds, words.inside_multiwords())
        forest = _forest(words, analysis)
        sizes = np.diff(np.searchsorted(analysis.sentence_bounds, words.bounds))
        marked = [number for number, paragraph in enumerate(unmarked) if paragraph.marks]
        if not marked:
            return forest, sizes
        sentences = ranges(starts_of(sizes)[marked], sizes[marked])
        plain = forest.take(sentences).trees()
        trees = chain.from_iterable(
            with_marks(paragraphs[n], unmarked[n], list(islice(plain, sizes[n]))) for n in marked
        )
        mended = Forest.of_trees((tree for tree in trees if isinstance(tree, Tree)), whole=True)
        order = np.arange(len(forest))
        order[sentences] = len(forest) + np.arange(len(sentences))
        return Forest.joined([forest, mended]).take(order), sizes


def _forest(words: Words, analysis: Analysis) -> Forest:
    bounds, positions, relations, lemmas, tags, tag_numbers = analysis
    lengths = np.diff(bounds)
    firsts = np.repeat(np.array(bounds[:-1], int), lengths)
    heads = np.where(positions == np.arange(len(positions)), 0, positions - firsts + 1)
    cells = [""] * (3 * len(positions))
    cells[::3], cells[1::3], cells[2::3] = map(itemgetter(0), words.spellings), lemmas, relations
    forest = Forest.of_cells(lengths, heads, cells)
    forest.annotations = Annotations(
        ["\t".join((*tag, misc)) for tag in tags for misc in ("_", NO_SPACE)],
        2 * tag_numbers + words.no_space_after(),
        [f"# text = {text}" for text in words.texts(bounds)],
        [None] * len(lengths),
        words.multiwords_by_sentence(bounds),
    )
    return forest
