"""A tokenizer that does by itself what `predict` does around the network."""

import json
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tokenizers import AddedToken, Regex, Tokenizer, decoders, normalizers, processors

from step_datagen import TextEncoder
from step_trainer.data.text_codec import TextCodec

_COMMON_CHARACTERS = (
    (0x0000, 0x052F),  # Latin, phonetic signs, accents, Greek, Cyrillic
    (0x1E00, 0x22FF),  # More Latin and Greek, punctuation, currencies, numbers, arrows, mathematics
    (0x2300, 0x27EF),  # Technical signs, shapes, dingbats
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
"""A stock tokenizer needs a rule for each character that it restores, so it cannot have all."""
_RUNS_OF_SPACES = {count: f"&#32*{count};" for count in range(32, 1, -1)}
_NEVER = -1e4  # As the log-probability of a piece.


class Surroundings(NamedTuple):
    """A text becomes: `start`, the prefix, the task, the text's own ids, `end`."""

    start: int | None
    end: int
    prefix_ids: Sequence[int]
    """The network's last embeddings."""
    task_ids: Sequence[int]


def write_tokenizer(
    folder: Path,
    codec: TextCodec,
    escaped: str,
    all_embeddings: int,
    around: Surroundings,
    settings: Mapping[str, object],
) -> int:
    """Write one with a token for each embedding, and with these further `settings`.

    `escaped` has the characters that the model was trained on as numbers. Returns the id that pads.
    """
    start, end, prefix_ids, task_ids = around
    encoder, embeddings = codec.tokenizer, all_embeddings - len(prefix_ids)
    tokenizer = _without_sentinels(encoder, embeddings)
    names = [f"<spare_{n}>" for n in range(len(encoder.vocabulary.pieces), embeddings)]
    names += [f"<prefix_{n}>" for n in range(len(prefix_ids))]
    tokenizer.add_special_tokens([AddedToken(name, special=True) for name in names])
    _escape(tokenizer, codec, escaped)
    parts = {"before": [*([] if start is None else [start]), *prefix_ids, *task_ids], "end": [end]}
    tokenizer.post_processor = processors.TemplateProcessing(
        single="before $A end",
        pair="before $A $B end",
        special_tokens=[
            {"id": name, "ids": ids, "tokens": list(map(tokenizer.id_to_token, ids))}
            for name, ids in parts.items()
        ],
    )
    tokenizer.save(str(folder / "tokenizer.json"))

    eos = encoder.vocabulary.pieces[encoder.eos_id]
    pad, unknown = (t if tokenizer.token_to_id(t) is not None else eos for t in ("<pad>", "<unk>"))
    own = {
        # A family's own class would rebuild our steps.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": pad if start is None else encoder.vocabulary.pieces[start],
        "eos_token": eos,
        "pad_token": pad,
        "unk_token": unknown,
        "split_special_tokens": True,
        "clean_up_tokenization_spaces": False,
        "model_input_names": ["input_ids", "attention_mask"],
    }
    (folder / "tokenizer_config.json").write_text(json.dumps({**own, **settings}, indent=2))
    return int(tokenizer.token_to_id(pad) or 0)


def copy_without_special_tokens(original: Path, copy: Path) -> None:
    """For `tokenizers` by itself, which would read a special token's name in a text as that token.

    They become pieces of the vocabulary that no text is cut into, and that decode as nothing.
    """
    stored = json.loads(original.read_bytes())
    added, vocabulary = stored["added_tokens"], stored["model"]["vocab"]
    for token in sorted(added, key=lambda token: token["id"]):
        if isinstance(vocabulary, dict):
            vocabulary[token["content"]] = token["id"]
        elif token["id"] >= len(vocabulary):
            vocabulary.append([token["content"], _NEVER])
    names = "|".join(re.escape(token["content"]) for token in added if token["special"])
    skip = {"type": "Replace", "pattern": {"Regex": rf"\A(?:{names})\z"}, "content": ""}
    stored["decoder"]["decoders"].insert(0, skip)
    stored["added_tokens"] = [token for token in added if not token["special"]]
    copy.write_text(json.dumps(stored, ensure_ascii=False), encoding="utf-8")


def _without_sentinels(encoder: TextEncoder, embeddings: int) -> Tokenizer:
    """`predict` prints T5's sentinels, so they are no special tokens to be skipped."""
    stored = json.loads(encoder.to_json())
    printed = {*encoder.sentinel_ids} & {*range(len(stored["model"]["vocab"]))}
    stored["added_tokens"] = [
        token
        for token in stored["added_tokens"]
        if token["id"] not in printed and token["id"] < embeddings
    ]
    for token in stored["added_tokens"]:
        token["special"] &= token["content"] not in encoder.added_tokens
        token["normalized"] = False  # Otherwise the escapes would change their names.
    return Tokenizer.from_str(json.dumps(stored))


def _escape(tokenizer: Tokenizer, codec: TextCodec, trained: str) -> None:
    """Build the text codec into the tokenizer, for common characters and the trained ones."""
    encoder = codec.tokenizer
    common = (chr(code) for first, last in _COMMON_CHARACTERS for code in range(first, last + 1))
    known = {*trained, *(c for c in common if unicodedata.category(c) != "Cn")} - {" ", "&"}
    escaped = {c for c in known if codec.escape(f"a{c}a") != f"a{c}a"}
    numbers = {c: f"&#{ord(c)};" for c in sorted(escaped | known.intersection(trained))}
    tokenizer.normalizer = normalizers.Sequence(
        [
            normalizers.NFC(),
            normalizers.Replace(
                Regex(r"&(?=#(?:[0-9]{1,7}|32\*(?:[2-9]|[12][0-9]|3[0-2]));)"), "&#38;"
            ),
            *_escape_spaces(trained, bool(encoder.added_tokens)),
            normalizers.Prepend(" "),  # tokenizers garbles what a rule inserts at the very start.
            *_escape_characters(escaped),
            *([] if encoder.leading_space else [normalizers.Replace(Regex(r"\A "), "")]),
            *([tokenizer.normalizer] if tokenizer.normalizer else []),
        ]
    )
    unspell = (
        decoders.ByteLevel() if encoder.vocabulary.is_byte_level else decoders.Replace("▁", " ")
    )
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.ByteFallback(),
            unspell,
            decoders.Fuse(),
            *([decoders.Replace("<extra_id_", " <extra_id_")] if encoder.sentinel_ids else []),
            *(decoders.Replace(token, f" {token} ") for token in encoder.added_tokens),
            decoders.Replace(Regex(r"\s+"), " "),
            decoders.Replace(Regex(r"\A | \z" + r"| ?&#; ?" * bool(encoder.added_tokens)), ""),
            *(decoders.Replace(run, " " * count) for count, run in _RUNS_OF_SPACES.items()),
            decoders.Replace("&#32;", " "),
            *(decoders.Replace(number, character) for character, number in numbers.items()),
            decoders.Replace("&#38;", "&"),
        ]
    )


def _escape_spaces(kept: str, has_added_tokens: bool) -> list[normalizers.Replace]:
    """`TextCodec.plain_spaces`, and then the codec's numbers for the spaces that are left."""
    kinds = "".join(c for c in kept if unicodedata.category(c) == "Zs")
    rules = {rf"[\p{{Zs}}&&[^ {kinds}]]": " "}
    if " " not in kept:
        rules[" +"] = " "
    # The text between added tokens is normalised piece by piece, each with ends of its own.
    if " " not in kept or has_added_tokens:
        rules[r"\A | \z"] = ""
    if " " in kept:
        rules[r"\A | (?= |\z)"] = "&#32;"
        rules |= {"&#32;" * count: run for count, run in _RUNS_OF_SPACES.items()}
    return [normalizers.Replace(Regex(pattern), text) for pattern, text in rules.items()]


def _escape_characters(characters: Collection[str]) -> list[normalizers.Replace]:
    """Write each one's number before it, a digit at a time, and then `;` in its place.

    A rule for each character would pass over the text thousands of times.
    """
    by_digit: dict[tuple[int, str], list[str]] = {}
    for character in characters:
        for place, digit in enumerate(reversed(str(ord(character)))):
            by_digit.setdefault((place, digit), []).append(character)
    rules = [(f"(?={_any_of(characters)})", "&#")]
    for (_, digit), having_it in sorted(by_digit.items(), reverse=True):
        rules.append((f"(?={_any_of(having_it)})", digit))
    rules.append((_any_of(characters), ";"))
    return [normalizers.Replace(Regex(pattern), text) for pattern, text in rules]


def _any_of(characters: Iterable[str]) -> str:
    return "[" + "".join(rf"\x{{{ord(character):x}}}" for character in sorted(characters)) + "]"
