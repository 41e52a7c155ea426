"""What the network sees of a word: a few rows of one embedding table, which are summed."""

import re
from collections.abc import Sequence
from zlib import crc32

from step_datagen.parsers.characters import CLITIC

HASHED_ROWS = 8192
FEATURES = 8
# The table starts with these rows; word pieces follow, then the hashed spellings.
PARAGRAPH_EDGE, SPACE_AFTER, NO_SPACE_AFTER, UNKNOWN_PIECE = range(4)
FIRST_PIECE = 4

# The treebank is typewritten, and the web is typeset.
_TYPEWRITER = str.maketrans(
    dict.fromkeys("\u2018\u2019\u02bc\u00b4", "'")
    | dict.fromkeys("\u201c\u201d\u201e\u00ab\u00bb", '"')
    | dict.fromkeys("\u2010\u2011\u2013\u2212", "-")
    | {"\u2014": "--", "\u2026": "...", "\u2022": "*"}
)
_SHAPES = str.maketrans(
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789", "x" * 26 + "X" * 26 + "d" * 10
)
_LONG_RUN = re.compile(r"(?<=x)x+|(?<=XX)X+|(?<=dddd)d+")
_LONGEST_PIECE = 18
_LONGEST_WORD = 32


def typewritten(form: str) -> str:
    """The word with the ASCII signs that the treebank has."""
    if clitic := CLITIC.fullmatch(form):
        return f"{clitic[1]}'{clitic[2]}"
    return form.translate(_TYPEWRITER)


class Features:
    def __init__(self, pieces: Sequence[str]) -> None:
        """`pieces` are lower-case words, and word endings marked by `##`."""
        self._row_of = {piece: row for row, piece in enumerate(pieces, FIRST_PIECE)}
        self._first_hashed = FIRST_PIECE + len(pieces)
        self.table_size = self._first_hashed + HASHED_ROWS

    def rows(self, form: str, space_after: bool) -> tuple[int, ...]:
        """The first and last word piece, three affixes, the shape twice over, and the spacing."""
        if not form.isascii():
            form = typewritten(form)
        if len(form) > _LONGEST_WORD:
            form = form[: _LONGEST_WORD // 2] + form[-_LONGEST_WORD // 2 :]
        lower = form.lower()
        first = last = self._row_of.get(lower)
        if first is None or last is None:
            first, last = self._outer_pieces(lower)
        shape = _LONG_RUN.sub("", form.translate(_SHAPES))[:8]
        offset = self._first_hashed
        return (
            first,
            last,
            offset + crc32(lower[-2:].encode(), 1) % HASHED_ROWS,
            offset + crc32(lower[-3:].encode(), 2) % HASHED_ROWS,
            offset + crc32(lower[:3].encode(), 3) % HASHED_ROWS,
            offset + crc32(shape.encode(), 4) % HASHED_ROWS,
            offset + crc32(shape[:1].encode(), 5 + (first == last)) % HASHED_ROWS,
            SPACE_AFTER if space_after else NO_SPACE_AFTER,
        )

    def _outer_pieces(self, word: str) -> tuple[int, int]:
        """The longest known beginning, and the longest known ending of what is left."""
        row_of = self._row_of
        cut = min(len(word) - 1, _LONGEST_PIECE)
        while cut > 0 and word[:cut] not in row_of:
            cut -= 1
        first = row_of.get(word[:cut], UNKNOWN_PIECE)
        for start in range(max(cut, len(word) - _LONGEST_PIECE), len(word)):
            if last := row_of.get("##" + word[start:]):
                return first, last
        return first, UNKNOWN_PIECE
