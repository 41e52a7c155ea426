"""Writing the characters that a tokenizer lacks as their numbers, which `predict` restores."""

from step_datagen.tokens.text_encoder import TextEncoder


def escape_word(word: str, tokenizer: TextEncoder) -> str:
    """A word as the tokenizer is to see it. For T5, `<b>` becomes `&#60;b>`."""
    if survives(word, tokenizer):
        return word

    def is_safe(character: str) -> bool:
        starts_markup = character == "&" or character in tokenizer.control_starts
        return not starts_markup and survives(f"a{character}a", tokenizer)

    escaped = "".join(c if is_safe(c) else _number(c) for c in word)
    # Characters that survive alone can still merge, as a letter does with an accent.
    return escaped if survives(escaped, tokenizer) else "".join(map(_number, word))


def survives(word: str, tokenizer: TextEncoder) -> bool:
    """Whether the word's tokens spell it, and none is a control token."""
    (ids,) = tokenizer.encode_each([word])
    return not tokenizer.is_control(word, ids) and tokenizer.decode(ids) == word


def _number(character: str) -> str:
    return f"&#{ord(character)};"
