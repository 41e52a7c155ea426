"""The format of a file whose name does not tell it, by most of its first lines.

No single line decides, since prose may quote JSON or a table, and a pipe may start in mid-line.
"""

import math
import re
from collections.abc import Sequence
from itertools import pairwise

_CONLLU_LINE = re.compile(
    r"\d[-.\d]*(?:\t[^\t]*){6}|#\s*(?:(?:sent_id|text)\s*=|newdoc\b|newpar\b)"
)
_CONLLU_PLUS = re.compile(r"#\s*global\.columns")
_JSON_LINE = re.compile(r'\s*\{\s*"[^"]+"\s*:|(?=.*"\s*:).*\}\s*$')
_JSON_DOCUMENT = re.compile(r'(?:\[\s*\{|\{[ \t]*\n)\s*"[^"\n]+"\s*:')
_JSON_ARRAY_OF_TEXTS = re.compile(r'\[\s*"(?:[^"\\\n]|\\.)*"\s*(?:,\s*"|\]\s*$)')
_ENDS_IN_STOP = re.compile(r"[.!?][\"')\]\u2019\u201d]{0,3}\Z")

_LINES_THAT_TELL = 200
_LINES_WITH_ONE_TO_SPARE = 5
_MARGINS = range(30, 161)
_FULL_LINE = 0.7
"""A line that was broken at the margin has at least this share of the margin's width."""


def is_conllu(lines: Sequence[str]) -> bool:
    filled = [line for line in lines if line.strip()]
    if filled and _CONLLU_PLUS.match(filled[0]):
        return True
    return _most([x for x in filled if x[0] != "#" or _CONLLU_LINE.match(x)], _CONLLU_LINE)


def is_json(lines: Sequence[str]) -> bool:
    filled = [line for line in lines if line.strip()]
    start = "\n".join(filled).lstrip()
    if _JSON_DOCUMENT.match(start) or _JSON_ARRAY_OF_TEXTS.match(start):
        return True
    return _most(filled, _JSON_LINE)


def is_wrapped(lines: Sequence[str]) -> bool:
    """Whether the lines are prose that breaks at a margin, rather than one text each."""
    lines = [line.rstrip() for line in lines[:_LINES_THAT_TELL]]
    filled = [line for line in lines if line]
    # Where sentences start in lower case, such a start does not show that a line runs on.
    if not any(map(_ENDS_IN_STOP.search, filled)) or filled[0].lstrip()[0].islower():
        return False
    # The few longest lines may be addresses or tables, which pass the margin.
    passing = math.ceil(len(filled) / 20) if len(filled) >= _LINES_WITH_ONE_TO_SPARE else 0
    margin = sorted(map(len, filled), reverse=True)[passing]
    running_on = [
        line
        for line, following in pairwise(lines)
        if line and following.lstrip()[:1].islower() and not _ENDS_IN_STOP.search(line)
    ]
    full = sum(len(line) >= _FULL_LINE * margin for line in running_on)
    return margin in _MARGINS and full >= 0.15 * len(filled) and full >= 0.9 * len(running_on)


def _most(lines: Sequence[str], pattern: re.Pattern[str]) -> bool:
    return 2 * sum(bool(pattern.match(line)) for line in lines) > len(lines)
