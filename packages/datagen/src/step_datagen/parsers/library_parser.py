"""What the parsers of other libraries share: bounded pieces go in, and spelt trees come out."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from step_datagen.parsers import Parser
from step_datagen.parsers.footnotes import with_marks, without_marks
from step_datagen.parsers.pieces import pieces
from treeops import Tree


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
