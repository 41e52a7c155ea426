"""A CoNLL-U file with what its trees leave out: the raw text, the paragraphs and the tags."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from step_datagen.errors import StepError
from step_datagen.forest.conllu import COLUMN_NAMES, COLUMNS_COMMENT
from step_datagen.parsers.spelling import spaceless, spaces_after
from step_datagen.storage.text_files import read_lines
from treeops import Tree, parse_conllu

_NEW_DOCUMENT = re.compile(r"#\s*newdoc\b")
_NEW_PARAGRAPH = re.compile(r"#\s*new(?:doc|par)\b")
_TEXT = re.compile(r"#\s*text\s*=(.*)")
_PLAIN_WORD = re.compile(r"[^\d@\s]{1,20}")


class Token(NamedTuple):
    """What the text has for one word, or for several, as `du` for `de le`."""

    form: str
    words: list[str]
    space_after: bool


class Sentence(NamedTuple):
    tree: Tree
    text: str
    starts_document: bool
    starts_paragraph: bool
    columns: list[list[str]]
    """Each word's ten columns."""
    spaces: list[bool]
    """Whether a space follows each word."""
    tokens: list[Token]


def tag_of(columns: Sequence[str]) -> str:
    return f"{columns[3]} {columns[4]}"


def is_plain_word(text: str) -> bool:
    """A parser stores only these, and never an address or a number of its treebank."""
    return bool(_PLAIN_WORD.fullmatch(text))


def read_treebank(path: str | os.PathLike[str]) -> list[Sentence]:
    lines = read_lines(path)
    trees = list(parse_conllu(lines, os.fspath(path)))
    if not trees:
        raise StepError(f"{path} has no sentence. Give a CoNLL-U file with gold trees.")
    blocks = _blocks(_with_usual_columns(lines))
    return [_sentence(tree, block) for tree, block in zip(trees, blocks, strict=True)]


def _with_usual_columns(lines: Iterable[str]) -> Iterator[str]:
    """CoNLL-U Plus as CoNLL-U."""
    names = COLUMN_NAMES
    for line in lines:
        if comment := COLUMNS_COMMENT.match(line):
            names = comment[1].upper().split()
        elif names != COLUMN_NAMES and _is_filled(line) and not line.startswith("#"):
            by_name = dict(zip(names, line.split("\t"), strict=False))
            line = "\t".join(by_name.get(name, "_") for name in COLUMN_NAMES)
        yield line


def _blocks(lines: Iterable[str]) -> Iterator[list[str]]:
    """Each sentence's lines. Comments that stand alone go with the next sentence."""
    block: list[str] = []
    for filled, group in groupby((line.lstrip("\ufeff") for line in lines), _is_filled):
        if filled:
            block += group
            if any(line.partition("\t")[0].isdecimal() for line in block):
                yield block
                block = []


def _is_filled(line: str) -> bool:
    return bool(line.strip())


def _sentence(tree: Tree, block: Sequence[str]) -> Sentence:
    words = [row for row in (line.split("\t") for line in block) if row[0].isdecimal()]
    tokens = [Token(t.form, [*tree.forms[t.start : t.end]], t.space_after) for t in tree.tokens()]
    # Some treebanks keep their spacing only in the comment.
    for comment in filter(None, map(_TEXT.match, block)):
        if spaceless(comment[1]) == "".join(spaceless(token.form) for token in tokens):
            spaces = spaces_after((token.form for token in tokens), comment[1])
            tokens[:-1] = (t._replace(space_after=spaces[n]) for n, t in enumerate(tokens[:-1]))
    text = "".join(token.form + " " * token.space_after for token in tokens)
    return Sentence(
        tree,
        " ".join(text.split()) + " " * tokens[-1].space_after,
        any(map(_NEW_DOCUMENT.match, block)),
        any(map(_NEW_PARAGRAPH.match, block)),
        words,
        [space for t in tokens for space in (*[False] * (len(t.words) - 1), t.space_after)],
        tokens,
    )
