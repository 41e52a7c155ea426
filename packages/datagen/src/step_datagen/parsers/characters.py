"""What a reader sees of a text's characters, by Unicode's categories."""

import unicodedata

import regex

# A joiner shapes an emoji or a word of some scripts, and tag characters spell a region's flag.
_INVISIBLE = regex.compile(
    r"""
    (?: (?<=[\p{Emoji}\ufe0f]) \u200d (?=\p{Extended_Pictographic})
      | (?<=[\p{L}\p{M}]) [\u200c\u200d] (?=[\p{L}--\p{Latin}--\p{Cyrillic}--\p{Greek}]|\p{M})
      | (?<=\U0001f3f4) [\U000e0020-\U000e007f]+
    ) (*SKIP)(*FAIL)
    | \p{Cf}
    """,
    regex.VERBOSE | regex.V1,
)
_MAY_BE_INVISIBLE = regex.compile(r"\p{Cf}")
_GRAPHEME = regex.compile(r"\p{Cf}*+(\X)\p{Cf}*+|\p{Cf}+")
APOSTROPHES = "\u02bc\uff07\u2018\u201b\u2032\u02b9\u02bb\u02bd\u02c8\u055a\ua78c"
"""What people type in the place of `'`."""
# All but the first two have other uses too, so they count only within a word.
_APOSTROPHE = regex.compile(rf"[{APOSTROPHES[:2]}]|(?<=\p{{L}})[{APOSTROPHES}](?=\p{{L}})")


def without_invisible(text: str) -> tuple[str, int]:
    """`text` in composed form and without format characters, and how many of those it had."""
    if text.isascii():
        return text, 0
    removed = 0
    if _MAY_BE_INVISIBLE.search(text):
        text, removed = _INVISIBLE.subn("", text)
    return unicodedata.normalize("NFC", text), removed


def graphemes(text: str) -> tuple[list[str], str]:
    """What a reader takes for the characters of `text`, and a text of one code point for each.

    In the second, a letter stands without its marks, and every apostrophe is `'` or `\u2019`.
    """
    matches = list(_GRAPHEME.finditer(text))
    bases = "".join((match[1] or match[0])[0] for match in matches)
    return [match[0] for match in matches], _APOSTROPHE.sub("'", bases)
