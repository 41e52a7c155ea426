"""Bounds what another library's parser sees at once: their time is quadratic in places."""

import re
from collections.abc import Iterable, Iterator

LONGEST_PIECE = 5000
LONGEST_RUN = 300
LONGEST_PUNCTUATION = 40

_LONG_RUN = re.compile(rf"(?<!\S)\S{{{LONGEST_PUNCTUATION + 1},}}")
_PART_OF_RUN = re.compile(rf".{{1,{LONGEST_RUN}}}")
_LONG_PUNCTUATION = re.compile(rf"(?:[^\w\s]|_){{{LONGEST_PUNCTUATION}}}(?=\S)")
_BREAKS = (". ", "? ", "! ", "\u3002")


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
