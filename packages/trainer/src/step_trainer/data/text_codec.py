"""Any text to token ids and back. T5's tokenizer alone deletes `<` and `{`, and rewrites `½`."""

import re
from collections.abc import Sequence
from functools import cache, cached_property
from itertools import groupby

from step_datagen import StepError, TextEncoder

_LONGEST_RUN = 32
_JOIN = "&#;"
_ESCAPE = re.compile(r"&#(\d{1,7});|&#32\*([2-9]|[12]\d|3[0-2]);", re.ASCII)
_ESCAPE_OR_JOIN = re.compile(f"{_ESCAPE.pattern}| ?{_JOIN} ?", re.ASCII)
_ESCAPED_SPACES = re.compile(f"(?:&#32;){{2,{_LONGEST_RUN}}}")
# A tokenizer keeps only the one space that stands before a word, and not before the first.
_LOST_SPACE = re.compile(r"\A | (?= |\Z)")
_OTHER_SPACE = re.compile("[\xa0\u1680\u2000-\u200a\u202f\u205f\u3000]")  # Unicode's category Zs.


class TextCodec:
    """Writes each character that the tokenizer would lose as its number: `<` is `&#60;`.

    It learns nothing from data, so a character that training never saw can still be copied.
    Several spaces have one number and their count, as in `&#32*3;`. An added token is decoded
    with a space on either side, and `&#;` takes one away: `<b>bold` is `<b>` and `&#;bold`.
    """

    def __init__(self, tokenizer: TextEncoder) -> None:
        self.tokenizer = tokenizer
        self._spell = cache(self._spelling)

    @property
    def _added(self) -> dict[str, int]:
        return self.tokenizer.added_tokens

    @cached_property
    def _added_by_id(self) -> dict[int, str]:
        return {token_id: token for token, token_id in self._added.items()}

    @cached_property
    def _added_pattern(self) -> re.Pattern[str]:
        longest_first = sorted(self._added, key=len, reverse=True)
        return re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")

    def encode(self, text: str) -> list[int]:
        """Ids that end in end-of-sequence, and hold no other control token."""
        parts = self._added_pattern.split(text)
        ids: list[int] = []
        for number, part in enumerate(parts):
            is_added_token = number % 2 == 1
            if is_added_token:
                ids.append(self._added[part])
            else:
                escaped = self._escape_between(
                    part, after_token=number > 0, before_token=number < len(parts) - 1
                )
                ids += self.tokenizer.encode(escaped)
        if self._added and self.decode(ids) != text:
            raise StepError(
                f"the added tokens of {self.tokenizer.name} break up {text[:60]!r}, so that no "
                "model could write it. Use the tokenizer without them."
            )
        return [*ids, self.tokenizer.eos_id]

    def decode(self, ids: Sequence[int]) -> str:
        """The text up to end-of-sequence."""
        ids = list(ids)
        if self.tokenizer.eos_id in ids:
            del ids[ids.index(self.tokenizer.eos_id) :]
        if not self._added:
            return _ESCAPE.sub(_unescaped, self.tokenizer.decode(ids))
        words: list[str] = []
        for added, run in groupby(ids, self._added_by_id.__contains__):
            part = list(run)
            if added:
                words += [self._added_by_id[token_id] for token_id in part]
            else:
                words.append(self.tokenizer.decode(part))
        return _ESCAPE_OR_JOIN.sub(_unescaped, " ".join(filter(None, words)))

    def escape(self, text: str) -> str:
        """`text` as the tokenizer is to see it, apart from added tokens."""
        text = _ESCAPE.sub(lambda escape: _number("&") + escape[0][1:], text)
        if self._added:
            text = text.replace(_JOIN, "&#38;#;")
        text = _ESCAPED_SPACES.sub(_counted, _LOST_SPACE.sub(_number(" "), text))
        escaped = "".join(map(self._spell, text))
        if escaped.isascii() or self._survives(escaped):
            return escaped
        # Characters that survive alone can still merge, as a letter does with an accent.
        return "".join(c if c.isascii() else _number(c) for c in escaped)

    def escaped_characters(self, text: str) -> str:
        """The characters of `text` that are written as numbers, each as often as it is."""
        return "".join(map(_unescaped, _ESCAPE.finditer(self.escape(text))))

    @staticmethod
    def plain_spaces(text: str, kept: str = "") -> str:
        """`text` with single plain spaces, and none at its ends, except for the kinds in `kept`."""
        text = _OTHER_SPACE.sub(lambda space: space[0] if space[0] in kept else " ", text)
        return text if " " in kept else " ".join(filter(None, text.split(" ")))

    def _escape_between(self, text: str, after_token: bool, before_token: bool) -> str:
        # A letter stands in for each token, so that a space beside one is no space at an end.
        left = "a" if after_token else ""
        right = "a" if before_token else ""
        escaped = self.escape(left + text + right).removeprefix(left).removesuffix(right)
        if not escaped:
            return _JOIN if after_token and before_token else ""
        left_join = _JOIN if after_token and not escaped.startswith(" ") else ""
        right_join = _JOIN if before_token and not escaped.endswith(" ") else ""
        return left_join + escaped.strip(" ") + right_join

    def _spelling(self, character: str) -> str:
        if character in self._added:
            return character
        # Half a surrogate pair is no text to the tokenizer.
        unsafe = character in self.tokenizer.control_starts or "\ud800" <= character <= "\udfff"
        return _number(character) if unsafe or not self._survives(f"a{character}a") else character

    def _survives(self, text: str) -> bool:
        return self.tokenizer.decode(self.tokenizer.encode(text)) == text


def _number(character: str) -> str:
    return f"&#{ord(character)};"


def _counted(spaces: re.Match[str]) -> str:
    return f"&#32*{spaces[0].count(';')};"


def _unescaped(escape: re.Match[str]) -> str:
    if escape[1] is None:
        return " " * int(escape[2] or 0)
    code = int(escape[1])
    # A model can write any number, and not every number is a character.
    return escape[0] if code > 0x10FFFF or 0xD800 <= code <= 0xDFFF else chr(code)
