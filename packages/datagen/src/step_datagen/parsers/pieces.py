"""Bounds what a parser sees at once. Other libraries' time is quadratic in places."""

import re
from collections.abc import Iterable, Iterator
from typing import TypeVar

LONGEST_PIECE = 5000
LONGEST_RUN = 300
LONGEST_PUNCTUATION = 40

_LONG_RUN = re.compile(rf"(?<!\S)\S{{{LONGEST_PUNCTUATION + 1},}}")
_PART_OF_RUN = re.compile(rf".{{1,{LONGEST_RUN}}}")
_LONG_PUNCTUATION = re.compile(rf"(?:[^\w\s]|_){{{LONGEST_PUNCTUATION}}}(?=\S)")
_BREAKS = (". ", "? ", "! ", "\u3002")

Label = TypeVar("Label")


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


def portions(
    labelled: Iterable[tuple[Label, str]], characters: int
) -> Iterator[tuple[list[Label], list[str]]]:
    """Labels and their paragraphs, each time that there are so many characters."""
    labels, paragraphs, size = list[Label](), list[str](), 0
    for label, paragraph in labelled:
        labels.append(label)
        paragraphs.append(paragraph)
        size += len(paragraph)
        if size >= characters:
            yield labels, paragraphs
            labels, paragraphs, size = [], [], 0
    if paragraphs:
        yield labels, paragraphs
