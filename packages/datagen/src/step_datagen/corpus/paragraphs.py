"""From a document's text to clean paragraphs, of a size for a parser."""

import re
from collections.abc import Iterator

from step_datagen.formats.counts import Counts
from step_datagen.parsers.characters import without_invisible

LONGEST_PARAGRAPH = 100_000

# A terminal's colour codes, control characters that are not white space, and halves of surrogates.
_UNPRINTABLE = re.compile(
    "\x1b\\[[0-9;]{0,30}m|[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\ud800-\udfff]"
)


def clean_paragraphs(text: str, counts: Counts) -> list[str]:
    """The lines that are not blank, with single spaces. What is left out is counted."""
    visible, removed = without_invisible(text)
    text, replaced = _UNPRINTABLE.subn(" ", visible)
    counts.note("control characters replaced by a space", replaced)
    counts.note("invisible characters removed", removed)
    return [" ".join(words) for line in text.splitlines() if (words := line.split())]


def parser_sized(paragraph: str, counts: Counts) -> Iterator[str]:
    """A paragraph, in pieces if it is too long, cut after a full stop where there is one."""
    start = 0
    while len(paragraph) - start > LONGEST_PARAGRAPH:
        window = start + LONGEST_PARAGRAPH // 2, start + LONGEST_PARAGRAPH
        end = paragraph.rfind(". ", *window) + 1 or paragraph.rfind(" ", *window) + 1 or window[1]
        yield paragraph[start:end].strip()
        counts.note(f"cuts in paragraphs of over {LONGEST_PARAGRAPH:,} characters")
        start = end
    yield paragraph[start:].strip()
