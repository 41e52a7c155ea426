"""Any text to token ids and back. T5's tokenizer alone deletes `<` and `{`, and rewrites `½`."""

import re
from collections.abc import Sequence
from functools import cache

from step_datagen import TextEncoder

_ESCAPE = re.compile(r"&#(\d{1,7});", re.ASCII)
_SPACES = re.compile(" +")


class TextCodec:
    """Writes each character that the tokenizer would lose as its number: `<` is `&#60;`.

    It learns nothing from data, so a character that training never saw can still be copied.
    A run of spaces counts as one, and spaces at either end as none.
    """

    def __init__(self, tokenizer: TextEncoder) -> None:
        self.tokenizer = tokenizer
        self._spell = cache(self._spelling)

    def encode(self, text: str) -> list[int]:
        """Ids that end in end-of-sequence, and hold no other control token."""
        return [*self.tokenizer.encode(self.escape(text)), self.tokenizer.eos_id]

    def decode(self, ids: Sequence[int]) -> str:
        ids = list(ids)
        if self.tokenizer.eos_id in ids:
            del ids[ids.index(self.tokenizer.eos_id) :]
        return _ESCAPE.sub(_character, self.tokenizer.decode(ids))

    def escape(self, text: str) -> str:
        text = _ESCAPE.sub(r"&#38;#\1;", _SPACES.sub(" ", text).strip(" "))
        escaped = "".join(map(self._spell, text))
        if escaped.isascii() or self._survives(escaped):
            return escaped
        # Characters that survive alone can still merge, as a letter does with an accent.
        return "".join(c if c.isascii() else _number(c) for c in escaped)

    def _spelling(self, character: str) -> str:
        # Every control token starts with "<". Half a surrogate pair is no text to the tokenizer.
        unsafe = character == "<" or "\ud800" <= character <= "\udfff"
        return _number(character) if unsafe or not self._survives(f"a{character}a") else character

    def _survives(self, text: str) -> bool:
        return self.tokenizer.decode(self.tokenizer.encode(text)) == text


def _number(character: str) -> str:
    return f"&#{ord(character)};"


def _character(escape: re.Match[str]) -> str:
    code = int(escape[1])
    # A model can write any number, and not every number is a character.
    return escape[0] if code > 0x10FFFF or 0xD800 <= code <= 0xDFFF else chr(code)
