"""What a reader sees of a text's characters, by Unicode's categories."""

import unicodedata

import regex

# A joiner shapes an emoji or a word of some scripts, and tag characters spell a region's flag.
# Other marks that Unicode calls ignorable (DI) stay where they have a character to act on.
_INVISIBLE = regex.compile(
    r"""
    (?: (?<=[\p{Emoji}\ufe0f]) \u200d (?=\p{Extended_Pictographic})
      | (?<=[\p{L}\p{M}]) [\u200c\u200d] (?=[\p{L}--\p{Latin}--\p{Cyrillic}--\p{Greek}]|\p{M})
      | (?<=\U0001f3f4) [\U000e0020-\U000e007f]+
    ) (*SKIP)(*FAIL)
    | \p{Cf} | [\u034f\u3164\uffa0] | (?<![^\s\p{DI}]) \p{DI}
    """,
    regex.VERBOSE | regex.V1,
)
_MAY_BE_INVISIBLE = regex.compile(r"[\p{Cf}\p{DI}]")
_GRAPHEME = regex.compile(r"\p{Cf}*+(\X)\p{Cf}*+|\p{Cf}+")
# Spacing accents, primes, opening quotes and the letters that look like them.
_LOOKALIKE = (
    r"[[\p{Sk}--\p{ASCII}]\u02b9-\u02bf\u02c8\u02ca\u02cb\u2018\u201b\u2032\u055a\ua78c\uff07]"
)
# Most have other uses too, so they count only within a word.
_APOSTROPHE = regex.compile(rf"[\u02bc\uff07]|(?<=\p{{L}}){_LOOKALIKE}(?=\p{{L}})", regex.V1)
CLITIC = regex.compile(rf"([nN]?){_LOOKALIKE}((?i:t|s|m|d|ll|re|ve))", regex.V1)
"""An English clitic with something else typed for its apostrophe."""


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
