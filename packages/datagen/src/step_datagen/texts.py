"""`parse_texts`: strings to trees, in this process and without a folder."""

import logging
import os
import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Literal, NamedTuple, overload

from step_datagen.corpus.paragraphs import clean_paragraphs, parser_sized
from step_datagen.errors import StepError
from step_datagen.formats.counts import Counts
from step_datagen.parsers import Parser, load_parser, portions
from step_datagen.parsers.embedded.back_end import EmbeddedParser
from step_datagen.parsers.offsets import offsets_of
from step_datagen.settings import ParserName
from treeops import Tree

_CHARACTERS_IN_A_CALL = 256 << 10
_SENTENCES_IN_A_CALL = 2000
_UNFIT = re.compile("[\t\n\r\ud800-\udfff]")
# A parser limits the BLAS threads of the whole process while it runs, and then restores them.
_PARSING = threading.Lock()

logger = logging.getLogger(__name__)


class LocatedTree(NamedTuple):
    """The tree of the sentence `text[start:end]`."""

    start: int
    end: int
    tree: Tree


@overload
def parse_texts(
    texts: Iterable[str | Sequence[str]],
    *,
    parser: ParserName | None = None,
    model: str | os.PathLike[str] | None = None,
    offsets: Literal[False] = False,
) -> list[list[Tree]]: ...


@overload
def parse_texts(
    texts: Iterable[str],
    *,
    parser: ParserName | None = None,
    model: str | os.PathLike[str] | None = None,
    offsets: Literal[True],
) -> list[list[LocatedTree]]: ...


def parse_texts(
    texts: Iterable[str | Sequence[str]],
    *,
    parser: ParserName | None = None,
    model: str | os.PathLike[str] | None = None,
    offsets: bool = False,
) -> list[list[Tree]] | list[list[LocatedTree]]:
    """The trees of each text's sentences, and none for an empty text.

    A list of words in the place of a text is one sentence, and its tree has just those words.
    A tree's `document` is the number of its text, from 1. `parser` and `model` are as in `parse`.
    With `offsets`, each sentence comes as (start, end, tree), counted in the unchanged text.
    """
    if isinstance(texts, str | bytes):
        raise StepError("parse_texts takes a list of texts. Put one text in a list: [text].")
    items = [_checked(text, number) for number, text in enumerate(texts, 1)]
    raw = {n: text for n, text in enumerate(items) if isinstance(text, str)}
    split = {n: words for n, words in enumerate(items) if words and not isinstance(words, str)}
    if offsets and len(raw) < len(items):
        raise StepError("a list of words has no offsets. With offsets=True, give strings.")
    trees: list[list[Tree]] = [[] for _ in items]
    with _PARSING:
        loaded = load_parser(parser, os.fspath(model)) if model else _default_model(parser)
        for number, tree in (*_of_words(loaded, split), *_of_texts(loaded, raw)):
            trees[number].append(replace(tree, document=str(number + 1)))
    if offsets:
        return [_located(raw[number], sentences) for number, sentences in enumerate(trees)]
    return trees


def _located(text: str, trees: Sequence[Tree]) -> list[LocatedTree]:
    spans = offsets_of(text, trees)
    return [LocatedTree(*span, tree) for span, tree in zip(spans, trees, strict=True)]


@cache
def _default_model(parser: ParserName | None) -> Parser:
    """It stays loaded, for those who parse one text at a time."""
    return load_parser(parser, None)


def _checked(text: object, number: int) -> str | list[str]:
    if isinstance(text, str):
        return text
    if isinstance(text, bytes | dict | set) or not isinstance(text, Iterable):
        raise StepError(f"text {number} is {text!r:.40}. Give a string, or a list of words.")
    words = list(text)
    for place, word in enumerate(words, 1):
        if not isinstance(word, str) or not word.strip() or _UNFIT.search(word):
            raise StepError(
                f"word {place} of text {number} is {word!r:.40}. A word is a string that is not "
                "blank, and has no tab, line break or half of a surrogate pair."
            )
    return words


def _of_texts(parser: Parser, texts: dict[int, str]) -> Iterator[tuple[int, Tree]]:
    counts = Counts()
    paragraphs = (
        (number, piece)
        for number, text in texts.items()
        for paragraph in clean_paragraphs(text, counts)
        for piece in parser_sized(paragraph, counts)
    )
    for numbers, portion in portions(paragraphs, _CHARACTERS_IN_A_CALL):
        for number, sentences in zip(numbers, parser.parse_paragraphs(portion), strict=True):
            for sentence in sentences:
                if isinstance(sentence, Tree):
                    yield number, sentence
                else:
                    logger.warning("Text %d lost a sentence: %s.", number + 1, sentence)


def _of_words(parser: Parser, sentences: dict[int, list[str]]) -> Iterator[tuple[int, Tree]]:
    numbers = list(sentences)
    for first in range(0, len(numbers), _SENTENCES_IN_A_CALL):
        if not isinstance(parser, EmbeddedParser):
            raise StepError(
                "lists of words need the embedded parser, or one that train-parser wrote. "
                "Give this parser strings."
            )
        portion = numbers[first : first + _SENTENCES_IN_A_CALL]
        yield from zip(portion, parser.parse_words([sentences[n] for n in portion]), strict=True)
