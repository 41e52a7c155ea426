"""The text codec as rules of a stock tokenizer, which can only replace patterns by fixed texts."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cache

from tokenizers import Regex, Tokenizer, decoders, normalizers

from step_datagen import TextEncoder
from step_trainer.data.text_codec import TextCodec

_COMMON_CHARACTERS = (
    (0x0000, 0x052F),  # Latin, phonetic signs, accents, Greek, Cyrillic
    (0x1E00, 0x22FF),  # More Latin and Greek, punctuation, currencies, numbers, arrows, mathematics
    (0x2300, 0x27FF),  # Technical signs, shapes, dingbats
    (0x2B00, 0x2B5F),  # More arrows and shapes
    (0x2C60, 0x2C7F),  # More Latin
    (0x2E00, 0x2E5F),  # More punctuation
    (0x3000, 0x301F),  # Chinese and Japanese punctuation
    (0xA640, 0xA7FF),  # More Cyrillic and Latin
    (0xFB00, 0xFB06),  # Ligatures
    (0xFE0E, 0xFE0F),  # The styles of emoji
    (0xFEFF, 0xFF65),  # Wide forms
    (0xFFFC, 0xFFFD),  # Replacements
    (0x1F1E6, 0x1F1FF),  # Flags
    (0x1F300, 0x1F6FF),  # Emoji
    (0x1F900, 0x1F9FF),
)
"""A stock tokenizer needs a rule for each character that it restores, so it cannot have all.

The card's snippet restores what lies outside the first three ranges.
"""
_FIRST_PLANES = range(0x20000)
"""All living scripts but the rarest Chinese characters. Each is written as its number if lost."""
_NEWER_EMOJI = range(0x1F000, 0x1FB00)
_IN_NO_VOCABULARY = "\U0010fffd"
_REPLACEMENT = "\ufffd"
_RUNS_OF_SPACES = {count: f"&#32*{count};" for count in range(32, 1, -1)}
_AMPERSAND_OF_AN_ESCAPE = r"&(?=#(?:[0-9]{1,7}|32\*(?:[2-9]|[12][0-9]|3[0-2]));)"


def add_codec(tokenizer: Tokenizer, codec: TextCodec, trained: str) -> None:
    """`trained` has the characters that the model was trained on as numbers."""
    encoder = codec.tokenizer
    known = _numbered_characters() | set(trained)
    loses_unseen = _is_lost(codec, _IN_NO_VOCABULARY)
    escaped = _lost_characters(codec, known - {" ", "&"}, loses_unseen)

    steps: list[normalizers.Normalizer] = [normalizers.NFC()]
    # The text between added tokens is normalised piece by piece, and only its outer ends may go.
    if not encoder.added_tokens:
        spaces = _any_of(character for character in known if character.isspace())
        steps.append(_replace(rf"\A{spaces}+|(?<!{spaces}){spaces}+\z", ""))
    steps.append(_replace(_AMPERSAND_OF_AN_ESCAPE, "&#38;"))
    steps += _escape_spaces(trained, bool(encoder.added_tokens))
    if loses_unseen:
        # The unknown token would vanish from the output, where this mark shows.
        in_vocabulary = set("".join(encoder.vocabulary.pieces))
        steps.append(_replace(_none_of(known | in_vocabulary), _REPLACEMENT))
    steps.append(normalizers.Prepend(" "))  # tokenizers garbles what a rule inserts at the start.
    steps += _escape_characters(escaped)
    if not encoder.leading_space:
        steps.append(_replace(r"\A ", ""))
    if tokenizer.normalizer:
        steps.append(tokenizer.normalizer)
    tokenizer.normalizer = normalizers.Sequence(steps)

    restored = (escaped & _common_characters()) | set(trained)
    tokenizer.decoder = _decoder(encoder, restored - {" ", "&"})


@cache
def _common_characters() -> frozenset[str]:
    codes = (code for first, last in _COMMON_CHARACTERS for code in range(first, last + 1))
    return frozenset(chr(code) for code in codes if unicodedata.category(chr(code)) != "Cn")


@cache
def _numbered_characters() -> frozenset[str]:
    """Those for which the rules have a number: no half of a surrogate pair, and none unassigned."""
    return frozenset(
        chr(code)
        for code in _FIRST_PLANES
        if code in _NEWER_EMOJI or unicodedata.category(chr(code)) not in ("Cs", "Cn")
    )


def _lost_characters(codec: TextCodec, characters: Iterable[str], loses_unseen: bool) -> set[str]:
    """Those that the codec writes as numbers. Trying each of the 80,000 would take seconds."""
    in_vocabulary = set("".join(codec.tokenizer.vocabulary.pieces))
    lost = set()
    for character in characters:
        if character in in_vocabulary:
            is_lost = _is_lost(codec, character)
        elif loses_unseen:
            is_lost = True
        else:  # It is spelled in bytes, unless the tokenizer's own normaliser changes it.
            is_plain = character.isprintable() and unicodedata.is_normalized("NFKC", character)
            may_change = character in _common_characters() or not is_plain
            is_lost = may_change and _is_lost(codec, character)
        if is_lost:
            lost.add(character)
    return lost


def _is_lost(codec: TextCodec, character: str) -> bool:
    return codec.escape(f"a{character}a") != f"a{character}a"


def _escape_spaces(kept: str, has_added_tokens: bool) -> list[normalizers.Replace]:
    """`TextCodec.plain_spaces`, and then the codec's numbers for the spaces that are left."""
    kinds = "".join(character for character in kept if unicodedata.category(character) == "Zs")
    rules = {rf"[\p{{Zs}}&&[^ {kinds}]]": " "}
    if " " not in kept:
        rules[" +"] = " "
    if has_added_tokens:
        rules[r"\A | \z"] = ""
    if " " in kept:
        rules[r"\A | (?= |\z)"] = "&#32;"
        rules |= {"&#32;" * count: run for count, run in _RUNS_OF_SPACES.items()}
    return [_replace(pattern, text) for pattern, text in rules.items()]


def _escape_characters(characters: Collection[str]) -> list[normalizers.Replace]:
    """Write each one's number before it, a digit at a time, and then `;` in its place.

    A rule for each character would pass over the text thousands of times.
    """
    by_digit: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
    for character in sorted(characters):
        for power_of_ten, digit in enumerate(reversed(str(ord(character)))):
            by_digit[power_of_ten, digit].append(character)
    any_escaped = _any_of(characters)
    rules = [_replace(f"(?={any_escaped})", "&#")]
    for (_, digit), having_it in sorted(by_digit.items(), reverse=True):
        rules.append(_replace(f"(?={_any_of(having_it)})", digit))
    rules.append(_replace(any_escaped, ";"))
    return rules


def _decoder(encoder: TextEncoder, restored: Iterable[str]) -> decoders.Decoder:
    """From tokens to text, with the numbers of these characters turned back into them."""
    steps: list[decoders.Decoder] = [decoders.ByteFallback()]
    if encoder.vocabulary.is_byte_level:
        steps.append(decoders.ByteLevel())
    else:
        steps.append(decoders.Replace("▁", " "))
    steps.append(decoders.Fuse())
    if encoder.sentinel_ids:
        steps.append(decoders.Replace("<extra_id_", " <extra_id_"))
    steps += [decoders.Replace(token, f" {token} ") for token in encoder.added_tokens]
    steps.append(decoders.Replace(Regex(r"\s+"), " "))
    dropped = r"\A | \z| ?&#; ?" if encoder.added_tokens else r"\A | \z"
    steps.append(decoders.Replace(Regex(dropped), ""))
    steps += [decoders.Replace(run, " " * count) for count, run in _RUNS_OF_SPACES.items()]
    # The ampersand comes last, or the text `&#60;` would be read as a number again.
    for character in [" ", *sorted(restored), "&"]:
        steps.append(decoders.Replace(f"&#{ord(character)};", character))
    return decoders.Sequence(steps)


def _replace(pattern: str, text: str) -> normalizers.Replace:
    return normalizers.Replace(Regex(pattern), text)


def _any_of(characters: Iterable[str]) -> str:
    return f"[{_ranges(characters)}]"


def _none_of(characters: Iterable[str]) -> str:
    return f"[^{_ranges(characters)}]"


def _ranges(characters: Iterable[str]) -> str:
    """The inside of a character class. Oniguruma takes up to 10,000 ranges in one."""
    runs: list[list[int]] = []
    for code in sorted(map(ord, characters)):
        if runs and runs[-1][1] == code - 1:
            runs[-1][1] = code
        else:
            runs.append([code, code])
    return "".join(
        _spelled(first) if first == last else f"{_spelled(first)}-{_spelled(last)}"
        for first, last in runs
    )


@cache
def _spelled(code: int) -> str:
    """A letter stands for itself, which halves the size of the rules."""
    return chr(code) if chr(code).isalpha() else rf"\x{{{code:x}}}"
