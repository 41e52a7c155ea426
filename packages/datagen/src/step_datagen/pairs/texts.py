"""When two texts are the same, and how a text of several lines is written on one."""

import re

_REFERENCE = re.compile(r"&#(10|13|38);")
_TO_ESCAPE = re.compile(r"[\n\r]|&(?=#(?:10|13|38);)")


def same_text(gold: str, prediction: str) -> bool:
    """Exact match. The amount of space between words is ignored, and so is space around a
    text of one line. In a text of several lines, line breaks and indentation count."""
    return _layout(gold) == _layout(prediction)


def trimmed(text: str) -> str:
    """`text` without the space around it. The first of several lines keeps its indentation."""
    core = text.strip()
    if "\n" not in core:
        return core
    space_before = text.removesuffix(text.lstrip())
    indentation = space_before.rpartition("\n")[2]
    return indentation + core


def escape_line_breaks(text: str) -> str:
    """`text` on one line, with `&#10;` for a line break. `unescape_line_breaks` undoes it."""
    return _TO_ESCAPE.sub(lambda match: f"&#{ord(match[0])};", text)


def unescape_line_breaks(line: str) -> str:
    return _REFERENCE.sub(lambda match: chr(int(match[1])), line)


def _layout(text: str) -> list[tuple[str, list[str]]]:
    """The indentation and the words of each line."""
    lines = (line.rstrip() for line in trimmed(text).split("\n"))
    return [(line.removesuffix(line.lstrip()), line.split()) for line in lines]
