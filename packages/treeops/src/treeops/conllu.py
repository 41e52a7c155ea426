"""Reading and writing CoNLL-U."""

import gzip
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain

from treeops.errors import TreeError, TreeopsError
from treeops.tagsets import tagset_of
from treeops.tree import Multiword, Tree

_COLUMNS = 10
_NAMES = ["ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC"]
_COLUMNS_COMMENT = re.compile(r"#[ \t]*global\.columns[ \t]*=(.*)")
_NEW_DOCUMENT = re.compile(r"#\s*newdoc\b(?:[\s_]*id\s*=)?(.*)")
_NO_WORD = re.compile(r"[0-9]+[-.][0-9]+\t")  # A multiword range or an empty node.
_RANGE = re.compile("([0-9]{1,9})-([0-9]{1,9})")
_HEAD = re.compile("-?[0-9]{1,9}")
_UNDECODED = re.compile("[\udc80-\udcff]")


@dataclass
class _Context:
    """What a sentence takes from the rest of its file."""

    columns: list[str]
    document: str | None = None
    tagset: set[str] = field(default_factory=set)
    """One set for all the file's trees, which grows as they are read."""
    cells: tuple[set[str], ...] = field(default_factory=lambda: (set(), set(), set(), set()))

    def note_tags(self, *columns: tuple[str, ...]) -> None:
        if not all(map(set.issuperset, self.cells, columns)):
            self.tagset |= tagset_of(*columns)
            for seen, column in zip(self.cells, columns, strict=True):
                seen.update(column)


def read_conllu(path: str | os.PathLike[str]) -> Iterator[Tree]:
    """The trees of a UTF-8 CoNLL-U file, one at a time. A name that ends in `.gz` is unzipped."""
    name = os.fspath(path)
    opener = gzip.open if name.endswith(".gz") else open
    with opener(name, "rt", encoding="utf-8-sig", errors="surrogateescape", newline="\n") as lines:
        try:
            yield from parse_conllu(without_cr(lines), name)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise TreeopsError(f"{name}: the file is cut short or corrupt ({error})") from None


def without_cr(lines: Iterable[str]) -> Iterator[str]:
    """A lone CR is a space, unless the file has no other line ends."""
    for number, line in enumerate(lines):
        if "\r" not in line:
            yield line
        elif number == 0 and not line.endswith("\n"):
            yield from line.split("\r")
        else:
            yield line.rstrip("\r\n").replace("\r", " ")


def parse_conllu(
    text: str | Iterable[str],
    name: str = "CoNLL-U",
    first_line: int = 1,
    on_fault: Callable[[TreeopsError], object] | None = None,
) -> Iterator[Tree]:
    """The trees of CoNLL-U text or lines. Errors give `name`, and count from `first_line`.

    Empty nodes and enhanced dependencies are passed over. In CoNLL-U Plus, the comment
    `# global.columns` says which columns there are. With `on_fault`, a faulty sentence is passed
    over, and that function gets its error.
    """
    block: list[str] = []
    context = _Context(_NAMES)
    for line in chain(text.split("\n") if isinstance(text, str) else text, [""]):
        if line and not line.isspace():
            block.append(line)
            continue
        try:
            if block and (tree := _tree(block, name, first_line, context)):
                yield tree
        except TreeopsError as error:
            if on_fault is None:
                raise
            on_fault(error)
            # Its comments still name the columns and the document of those after it.
            comments = [x.encode(errors="replace").decode() for x in block if x.startswith("#")]
            _tree(comments, name, first_line, context)
        first_line += len(block) + 1
        block = []


def format_conllu(trees: Iterable[Tree]) -> Iterator[str]:
    """Each tree as `to_conllu` gives it, with `# newdoc id` wherever the document changes."""
    document = None
    for tree in trees:
        if tree.document != document and not any(map(_NEW_DOCUMENT.fullmatch, tree.comments)):
            line = "# newdoc" if tree.document is None else f"# newdoc id = {tree.document}"
            tree = replace(tree, comments=(line, *tree.comments))
        document = tree.document
        yield to_conllu(tree)


def to_conllu(tree: Tree) -> str:
    """One sentence of CoNLL-U, with the blank line that ends it."""
    blank = ("_",) * len(tree)
    tags = tree.upos or blank, tree.xpos or blank, tree.features or blank
    words = zip(
        tree.forms,
        tree.lemmas,
        *tags,
        tree.heads,
        tree.relations,
        blank,
        tree.misc or blank,
        strict=True,
    )
    multiwords = {token.first: token for token in tree.multiwords}
    lines = [*tree.comments]
    if tree.text is None:
        text = "".join(form + " " * space for _, _, form, space in tree.tokens())
        lines.append(f"# text = {text.rstrip(' ')}")
    for number, columns in enumerate(words, 1):
        if token := multiwords.get(number):
            lines.append("\t".join([f"{number}-{token.last}", token.form, *"_" * 7, token.misc]))
        lines.append("\t".join(map(str, (number, *columns))))
    return "\n".join(lines) + "\n\n"


def _tree(block: list[str], name: str, first_line: int, context: _Context) -> Tree | None:
    """The tree of one sentence's lines; none if they are all comments."""
    usual = context.columns == _NAMES
    rows: list[list[str]] = []
    comments, ranges, places = [], [], []
    for place, line in enumerate(block, first_line):
        line = line.removeprefix("\ufeff")
        if not line.isascii() and _UNDECODED.search(line):
            raise TreeopsError(f"{name}, line {place}: this is not UTF-8. Save the file as UTF-8.")
        if line.startswith("#") or not line.strip():
            if comment := _COLUMNS_COMMENT.match(line):
                context.columns = comment[1].upper().split()
                usual = context.columns == _NAMES
            elif line.startswith("#"):
                comments.append(line.rstrip("\r\n").replace("\n", " "))
                if comment := _NEW_DOCUMENT.fullmatch(comments[-1]):
                    context.document = comment[1].replace("\r", " ").strip() or None
            continue
        columns = line.split("\t")
        if not usual:
            columns = _usual_columns(columns, context.columns, f"{name}, line {place}")
            line = "\t".join(columns)
        if len(columns) < _COLUMNS or "".join(columns[_COLUMNS:]).strip():
            raise TreeopsError(
                f"{name}, line {place}: CoNLL-U has {_COLUMNS} columns with tabs between them, "
                f"but this line has {len(columns)}. Name any other columns in a first line, as in "
                f"`# global.columns = ID FORM HEAD DEPREL`. The line starts {line.strip()[:30]!r}."
            )
        if columns[0] != str(len(rows) + 1):
            if _NO_WORD.match(line):
                ranges.append(columns)
                continue
            raise TreeopsError(
                f"{name}, line {place}: expected word {len(rows) + 1} but found "
                f"{columns[0][:20]!r}. Number the words from 1, and end each sentence with a "
                "blank line."
            )
        if not _HEAD.fullmatch(columns[6]) or columns[7] == "_":
            raise TreeopsError(
                f"{name}, line {place}: the head is {columns[6][:20]!r} and the relation "
                f"{columns[7][:20]!r}. Columns 7 and 8 need a number and a relation; "
                "parse the text first."
            )
        rows.append(columns)
        places.append(place)
    if not rows:
        return None
    _, forms, lemmas, upos, xpos, features, heads, relations, _, misc, *_ = zip(*rows, strict=False)
    context.note_tags(upos, xpos, features, relations)
    try:
        return Tree(
            forms,
            map(int, heads),
            relations,
            lemmas,
            upos=upos,
            xpos=xpos,
            features=features,
            misc=map(str.strip, misc),
            multiwords=_multiwords(ranges, len(rows)) if ranges else (),
            comments=comments,
            document=context.document,
            tagset=context.tagset,
        )
    except TreeError as error:
        raise TreeError(f"{name}, line {places[(error.word or 1) - 1]}: {error}") from None


def _multiwords(lines: Iterable[list[str]], length: int) -> Iterator[Multiword]:
    """The ranges that fit the words. A tree needs none of them, so a faulty one is passed over."""
    end = 0
    for columns in lines:
        match = _RANGE.fullmatch(columns[0])
        if match and end < int(match[1]) < int(match[2]) <= length:
            end = int(match[2])
            yield Multiword(int(match[1]), end, columns[1], columns[9].strip() or "_")


def _usual_columns(columns: list[str], names: list[str], place: str) -> list[str]:
    """The ten columns of CoNLL-U, from a line of CoNLL-U Plus."""
    if missing := [name for name in ("ID", "FORM", "HEAD", "DEPREL") if name not in names]:
        raise TreeopsError(f"{place}: a tree needs {missing[0]}, which `global.columns` lacks")
    if len(columns) < len(names) or "".join(columns[len(names) :]).strip():
        raise TreeopsError(
            f"{place}: `global.columns` names {len(names)} columns, and this has {len(columns)}"
        )
    by_name = dict(zip(names, columns, strict=False))
    return [by_name.get(name, "_").rstrip("\r\n") for name in _NAMES]
