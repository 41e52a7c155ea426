"""The format of a stream that has no extension, by most of its first lines.

No single line decides, since prose may quote JSON or a table, and a pipe may start in mid-line.
"""

import re
from collections.abc import Sequence

_CONLLU_LINE = re.compile(
    r"\d[-.\d]*(?:\t[^\t]*){6}|#\s*(?:(?:sent_id|text)\s*=|newdoc\b|newpar\b)"
)
_CONLLU_PLUS = re.compile(r"#\s*global\.columns")
_JSON_LINE = re.compile(r'\s*\{\s*"[^"]+"\s*:|(?=.*"\s*:).*\}\s*$')
_JSON_DOCUMENT = re.compile(r'(?:\[\s*\{|\{[ \t]*\n)\s*"[^"\n]+"\s*:')
_JSON_ARRAY_OF_TEXTS = re.compile(r'\[\s*"(?:[^"\\\n]|\\.)*"\s*(?:,\s*"|\]\s*$)')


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


def _most(lines: Sequence[str], pattern: re.Pattern[str]) -> bool:
    return 2 * sum(bool(pattern.match(line)) for line in lines) > len(lines)
