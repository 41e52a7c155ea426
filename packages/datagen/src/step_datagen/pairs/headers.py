"""The names of columns that we know, and when to ask whether a first row is a header."""

import re
from collections import Counter
from collections.abc import Sequence

SOURCE_NAMES = {"source", "src", "input", "source_text", "input_text", "prompt"}
TARGET_NAMES = {"target", "tgt", "trg", "output", "target_text", "output_text", "completion"}

# These two sets only ever make us ask. No column is chosen or dropped for them.
_PARTS_OF_A_SOURCE = {
    *("instruction", "instructions", "context", "question", "system", "task", "prefix"),
    *("prompt", "passage", "schema", "history"),
}
_WORDS_OF_HEADERS = {
    *(SOURCE_NAMES | TARGET_NAMES | _PARTS_OF_A_SOURCE),
    *("id", "column", "text", "sentence", "word", "utterance", "query", "original"),
    *("label", "answer", "response", "reference", "translation", "summary"),
}
# The end of a sentence, or a sign of code.
_NOT_IN_A_NAME = re.compile(r"[.?!。？！।؟]\W*$|\w ?\(.*\(|[{<=]")
_NUMBERED_NAME = re.compile(r"(\D{0,12})([01])")
_ROWS_COMPARED = 1000
_MANY_ROWS = 10
_NEARLY_ALL = 0.95
_MOST_WORDS = 6


def name_of(cell: str) -> str:
    """A column's name, whatever its case and its word separators."""
    return "_".join(cell.lower().replace("-", " ").split())


def is_header(cells: Sequence[str]) -> bool:
    names = set(map(name_of, cells))
    return bool(names & SOURCE_NAMES and names & TARGET_NAMES)


def names_part_of_a_source(column: str) -> bool:
    return name_of(column).rpartition("_")[2] in _PARTS_OF_A_SOURCE


def may_be_header(rows: Sequence[Sequence[str]]) -> bool:
    """Whether the first row could be names: by its words, or by being unlike the rows below."""
    first, *below = rows[: _ROWS_COMPARED + 1]
    cells = {column: cell.strip() for column, cell in enumerate(first) if cell.strip()}
    if any(name_of(cell) in SOURCE_NAMES for cell in cells.values()):
        return True
    if _are_default_names(list(cells.values()), below[0] if below else []):
        return True
    words = [re.findall(r"[^\W\d_]+|\d+", cell.lower()) for cell in cells.values()]
    longest = max((len(cell.split()) for cell in cells.values()), default=0)
    # Two cells with the same words are a sentence and its reordering.
    repeats_a_name = len({frozenset(cell) for cell in words}) < len(words)
    is_text_or_code = any(_NOT_IN_A_NAME.search(cell) for cell in cells.values())
    if longest > _MOST_WORDS or repeats_a_name or is_text_or_code:
        return False
    are_short = longest <= 2
    known = [any(word.removesuffix("s") in _WORDS_OF_HEADERS for word in cell) for cell in words]
    if all(known) or (any(known) and are_short):
        return True
    # Among a few rows, any one can be the odd one out.
    if len(below) < (2 if are_short else _MANY_ROWS):
        return False
    unlike = [
        _is_unlike(cell, [row[column].strip() for row in below if column < len(row)])
        for column, cell in cells.items()
    ]
    return any(unlike) if are_short else all(unlike)


def _are_default_names(cells: Sequence[str], next_row: Sequence[str]) -> bool:
    """Whether they count the columns, as pandas' `0, 1`, R's `V1, V2` and Spark's `_c0, _c1` do."""
    first = _NUMBERED_NAME.fullmatch(cells[0]) if cells else None
    if first is None or list(cells) == ["1"]:
        return False
    stem, start = first[1], int(first[2])
    is_a_series_of_rows = bool(stem) and any(cell.rstrip("0123456789") == stem for cell in next_row)
    counted = [f"{stem}{number}" for number in range(start, start + len(cells))]
    return list(cells) == counted and not is_a_series_of_rows


def _is_unlike(name: str, cells: Sequence[str]) -> bool:
    """Whether nearly all the cells of a column share a trait that its first lacks."""
    cells = [cell for cell in cells if cell]
    name_words = len(name.split())
    word_counts = Counter(word for cell in (name, *cells) for word in set(cell.split()))

    def traits(cell: str) -> dict[str, bool]:
        recurs = any(word_counts[word] > 1 for word in cell.split())
        return {
            "capital": cell[0].isupper(),
            "no capital": not cell[0].isupper(),
            "punctuation at the end": not cell[-1].isalnum(),
            "digits": any(map(str.isdigit, cell)),
            "no Latin letters": not re.search("[A-Za-z]", cell),
            "over twice as long": name_words <= 2 and len(cell.split()) > 2 * name_words,
            "several characters": len(cell) > 1 and len(cells) >= _MANY_ROWS,
            "a word of another row": recurs and len(cells) >= _MANY_ROWS,
        }

    counts = Counter(trait for cell in cells for trait, has in traits(cell).items() if has)
    shared = [trait for trait, count in counts.items() if count >= _NEARLY_ALL * len(cells)]
    traits_of_name = traits(name)
    return any(not traits_of_name[trait] for trait in shared)
