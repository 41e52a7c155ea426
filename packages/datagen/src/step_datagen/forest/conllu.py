"""CoNLL-U as a forest.

Regular text is read as arrays of bytes, several times as fast as line by line. Whatever is not
regular goes to treeops, which either reads it or names the line at fault.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np

from step_datagen.forest.annotations import Annotations, Multiwords, interned
from step_datagen.forest.forest import Forest
from step_datagen.forest.ragged import Array, path_sums, ranges, row_sums, starts_of
from treeops import TreeopsError, parse_conllu

_TAB, _NEWLINE, _HASH, _ZERO = b"\t\n#0"
_COLUMNS, _MOST_DIGITS = 10, 3
_ID, _FORM, _LEMMA, _UPOS, _FEATURES, _HEAD, _RELATION, _MISC = 0, 1, 2, 3, 5, 6, 7, 9
_NO_WORDS = re.compile(rb"(?:[0-9]+[-.][0-9]+\t)*")  # Multiword ranges and empty nodes.
_RANGE = re.compile("([0-9]{1,9})-([0-9]{1,9})")
_NEW_DOCUMENT = re.compile(r"#\s*newdoc\b(?:[\s_]*id\s*=)?(.*)")
COLUMN_NAMES = ["ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC"]
COLUMNS_COMMENT = re.compile(r"^\ufeff?#[ \t]*global\.columns[ \t]*=(.*)", re.MULTILINE)


class _Irregular(Exception):
    pass


def read_forest(
    text: str,
    name: str,
    first_line: int,
    limit: int | None,
    whole: bool = True,
    on_fault: Callable[[TreeopsError], object] | None = None,
) -> Forest:
    """The first `limit` trees of `text`, which starts at `first_line` of the file `name`."""
    with suppress(_Irregular, UnicodeEncodeError):
        return regular_forest(text, whole).first(limit)
    return Forest.of_trees(islice(parse_conllu(text, name, first_line, on_fault), limit), whole)


def regular_forest(text: str, whole: bool = True) -> Forest:
    if "global.columns" in text:
        _require(
            all(names.upper().split() == COLUMN_NAMES for names in COLUMNS_COMMENT.findall(text))
        )
    data = np.frombuffer(text.encode() + b"\n" * _MOST_DIGITS, np.uint8)
    # Every cell ends in a tab or a newline. Cell n runs from edges[n] + 1 to edges[n + 1].
    edges = np.concatenate(([-1], np.flatnonzero(data <= _NEWLINE)))
    endings = data[edges[1:]]
    _require(endings >= _TAB)
    line_ends = np.flatnonzero(endings == _NEWLINE) + 1
    cell_counts = np.diff(line_ends, prepend=0)
    first_cells = line_ends - cell_counts
    first_bytes = data[edges[first_cells] + 1]
    blank = first_bytes == _NEWLINE
    lines = np.flatnonzero(~blank & (first_bytes != _HASH))
    _require(cell_counts[lines] == _COLUMNS)

    def cells(first: Array, last: Array) -> bytes:
        """Runs of cells, each cell with the tab or newline that ends it."""
        return data[ranges(edges[first] + 1, edges[last + 1] - edges[first])].tobytes()

    ids = _numbers(data, edges, first_cells[lines] + _ID)
    other_lines = lines[ids < 0]
    no_words = first_cells[other_lines]
    _require(bool(_NO_WORDS.fullmatch(cells(no_words, no_words))))
    lines = lines[ids >= 0]
    ids = ids[ids >= 0]
    block_of = np.cumsum(blank)
    block_lengths = np.bincount(block_of[lines], minlength=block_of[-1] + 1)
    lengths = block_lengths[block_lengths > 0]
    _require(ids == np.arange(1, len(ids) + 1) - np.repeat(starts_of(lengths), lengths))

    words = first_cells[lines, None]
    texts = cells((words + [_FORM, _RELATION]).ravel(), (words + [_LEMMA, _RELATION]).ravel())  # noqa: RUF005
    heads = _numbers(data, edges, first_cells[lines] + _HEAD)
    forest = Forest.of_cells(lengths, heads, texts.decode().split("\t")[:-1])
    _require(all(map(str.strip, forest.strings)))
    if "_" in forest.strings:
        missing = forest.strings.index("_")
        _require(forest.relations != missing)
        forest.lemmas = np.where(forest.lemmas == missing, forest.forms, forest.lemmas)
    _require((heads >= 0) & (heads <= np.repeat(lengths, lengths)))
    _require(row_sums(heads == 0, lengths) == 1)
    _require(path_sums(forest.parents, (heads == 0).astype(int), forest.longest) == 1)
    if not whole:
        return forest

    def by_block(chosen: Array) -> Iterator[tuple[int, str]]:
        texts = cells(first_cells[chosen], line_ends[chosen] - 1).decode().split("\n")[:-1]
        return zip(block_of[chosen].tolist(), texts, strict=True)

    tags = cells((words + [_UPOS, _MISC]).ravel(), (words + [_FEATURES, _MISC]).ravel())  # noqa: RUF005
    sentences = np.flatnonzero(block_lengths).tolist()
    comments, documents = _comments(by_block(np.flatnonzero(first_bytes == _HASH)), sentences)
    multiwords = _multiwords(by_block(other_lines), block_lengths.tolist())
    forest.annotations = Annotations(
        *interned(tags.decode().split("\n")[:-1]),
        comments,
        documents,
        [multiwords.get(block, ()) for block in sentences],
    )
    return forest


def _comments(
    lines: Iterable[tuple[int, str]], sentences: Sequence[int]
) -> tuple[list[str], list[str | None]]:
    """The comments and the document of each sentence. Sentences and lines come with their block."""
    comments: dict[int, list[str]] = defaultdict(list)
    starts = [-1]
    ids = list[str | None]([None])
    for block, line in lines:
        if "newdoc" in line and (match := _NEW_DOCUMENT.match(line)):
            starts.append(block)
            ids.append(match[1].strip() or None)
        if not ("global.columns" in line and COLUMNS_COMMENT.match(line)):
            comments[block].append(line)
    documents = np.searchsorted(starts, sentences, side="right") - 1
    return ["\n".join(comments[block]) for block in sentences], [ids[n] for n in documents.tolist()]


def _multiwords(
    lines: Iterable[tuple[int, str]], lengths: Sequence[int]
) -> Mapping[int, Multiwords]:
    """By block. As in treeops, a range that does not fit the words is passed over."""
    found: dict[int, list[tuple[int, int, str, str]]] = defaultdict(list)
    for block, line in lines:
        columns = line.split("\t")
        if match := _RANGE.fullmatch(columns[_ID]):
            first = int(match[1])
            last = int(match[2])
            earlier = found[block]
            if (earlier[-1][1] if earlier else 0) < first < last <= lengths[block]:
                earlier.append((first, last, columns[_FORM], columns[_MISC].strip() or "_"))
    return found


def _numbers(data: Array, edges: Array, cells: Array) -> Array:
    """The numbers in `cells`; -1 where there is none, or a long one."""
    starts = edges[cells] + 1
    widths = edges[cells + 1] - starts
    values = np.zeros(len(cells), int)
    valid = (widths > 0) & (widths <= _MOST_DIGITS)
    for place in range(_MOST_DIGITS):
        digits = data[starts + place] - np.uint8(_ZERO)
        inside = place < widths
        valid &= ~inside | (digits <= 9)
        values = np.where(inside, values * 10 + digits, values)
    return np.where(valid, values, -1)


def _require(condition: Array | bool) -> None:
    if not np.all(condition):
        raise _Irregular
