"""What the parsers of other libraries share: bounded pieces go in, and spelt trees come out."""

import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from step_datagen.parsers import Parser
from step_datagen.parsers.footnotes import with_marks, without_marks
from treeops import Tree, TreeError

# Other libraries' time is quadratic in places.
LONGEST_PIECE = 5000
LONGEST_RUN = 300
LONGEST_PUNCTUATION = 40

_LONG_RUN = re.compile(rf"(?<!\S)\S{{{LONGEST_PUNCTUATION + 1},}}")
_PART_OF_RUN = re.compile(rf".{{1,{LONGEST_RUN}}}")
_LONG_PUNCTUATION = re.compile(rf"(?:[^\w\s]|_){{{LONGEST_PUNCTUATION}}}(?=\S)")
_BREAKS = (". ", "? ", "! ", "\u3002")

Word = tuple[str, int, str, str | None, str | None, str | None, str | None]
"""A form, its head, relation, lemma, UPOS, XPOS and features."""


class LibraryParser(Parser):
    def parse_paragraphs(self, paragraphs: Sequence[str]) -> Iterator[list[Tree | str]]:
        unmarked = list(map(without_marks, paragraphs))
        cut = [list(pieces([paragraph.text])) for paragraph in unmarked]
        parsed = iter(self.parse_pieces(list(chain.from_iterable(cut))))
        for paragraph, plain, texts in zip(paragraphs, unmarked, cut, strict=True):
            items = list(chain.from_iterable(islice(parsed, len(texts))))
            yield with_marks(paragraph, plain, items)

    @abstractmethod
    def parse_pieces(self, texts: Sequence[str]) -> Iterable[Sequence[Tree | str]]:
        """The sentences of each text."""


def pieces(paragraphs: Iterable[str]) -> Iterator[str]:
    """The paragraphs, with spaces put into long runs and long ones cut. No text is left out."""
    for paragraph in paragraphs:
        text = _LONG_RUN.sub(_loosen, paragraph).strip()
        start = 0
        while len(text) - start > LONGEST_PIECE:
            limit = start + LONGEST_PIECE
            end = max(text.rfind(mark, start + LONGEST_PIECE // 2, limit) for mark in _BREAKS)
            end = (end if end > 0 else max(text.rfind(" ", start, limit), start)) + 1
            if piece := text[start:end].strip():
                yield piece
            start = end
        if piece := text[start:].strip():
            yield piece


def _loosen(run: re.Match[str]) -> str:
    return _LONG_PUNCTUATION.sub(r"\g<0> ", " ".join(_PART_OF_RUN.findall(run[0])))


def tree_or_reason(
    words: Sequence[Word], multiwords: Sequence[tuple[int, int, str]] = ()
) -> Tree | str:
    """A tree, or why the words are none, in a few fixed words that can be counted.

    The root is the word whose head is 0, whatever the parser calls its relation.
    """
    forms, heads, relations, lemmas, upos, xpos, features = zip(*words, strict=True)
    named = [
        "root" if head == 0 else "dep" if relation == "root" else relation
        for head, relation in zip(heads, relations, strict=True)
    ]
    try:
        return Tree(
            forms,
            heads,
            named,
            lemmas,
            upos=upos,
            xpos=xpos,
            features=features,
            multiwords=multiwords,
        )
    except TreeError as error:
        return error.kind
