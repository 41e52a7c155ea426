"""Any text to token ids and back. T5's tokenizer alone deletes `<` and `{`, and rewrites `½`."""

import re
from collections.abc import Sequence
from functools import cache, cached_property
from itertools import groupby

from step_datagen import StepError, TextEncoder

_ESCAPE = re.compile(r"&#(\d{1,7});", re.ASCII)
_ESCAPE_OR_JOIN = re.compile(r"&#(\d{1,7});| ?&#; ?", re.ASCII)
_JOIN = "&#;"
_SPACES = re.compile("[ \xa0\u1680\u2000-\u200a\u202f\u205f\u3000]+")  # Unicode's category Zs.


class TextCodec:
    """Writes each character that the tokenizer would lose as its number: `<` is `&#60;`.

    It learns nothing from data, so a character that training never saw can still be copied.
    A run of spaces of any width counts as one, and spaces at either end as none. An added token
    stands for a word of its own, so `&#;` marks a side on which it has no space.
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
        text = _SPACES.sub(" ", text).strip(" ")
        parts = self._added_pattern.split(text)
        ids: list[int] = []
        for number, part in enumerate(parts):
            if number % 2:
                ids.append(self._added[part])
                continue
            after_token, before_token = number > 0, number < len(parts) - 1
            escaped = self.escape(part)
            if not part:
                escaped = _JOIN * (after_token and before_token)
            else:
                escaped = _JOIN * (after_token and part[0] != " ") + escaped
                escaped += _JOIN * (before_token and part[-1] != " ")
            ids += self.tokenizer.encode(escaped)
        if self._added and self.decode(ids) != text:
            raise StepError(
                f"the added tokens of {self.tokenizer.name} break up {text[:60]!r}, so that no "
                "model could write it. Use the tokenizer without them."
            )
        return [*ids, self.tokenizer.eos_id]

    def decode(self, ids: Sequence[int]) -> str:
        ids = list(ids)
        if self.tokenizer.eos_id in ids:
            del ids[ids.index(self.tokenizer.eos_id) :]
        if not self._added:
            return _ESCAPE.sub(_character, self.tokenizer.decode(ids))
        words: list[str] = []
        for added, run in groupby(ids, self._added_by_id.__contains__):
            part = list(run)
            words += (
                [self._added_by_id[n] for n in part] if added else [self.tokenizer.decode(part)]
            )
        return _ESCAPE_OR_JOIN.sub(_character, " ".join(filter(None, words)))

    def escape(self, text: str) -> str:
        """`text` as the tokenizer is to see it, apart from added tokens."""
        text = _ESCAPE.sub(r"&#38;#\1;", _SPACES.sub(" ", text).strip(" "))
        if self._added:
            text = text.replace(_JOIN, "&#38;#;")
        escaped = "".join(map(self._spell, text))
        if escaped.isascii() or self._survives(escaped):
            return escaped
        # Characters that survive alone can still merge, as a letter does with an accent.
        return "".join(c if c.isascii() else _number(c) for c in escaped)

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


def _character(escape: re.Match[str]) -> str:
    if escape[1] is None:
        return ""
    code = int(escape[1])
    # A model can write any number, and not every number is a character.
    return escape[0] if code > 0x10FFFF or 0xD800 <= code <= 0xDFFF else chr(code)
