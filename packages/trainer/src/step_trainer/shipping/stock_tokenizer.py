"""A tokenizer that does by itself what `predict` does around the network."""

import json
from collections.abc import Sequence
from pathlib import Path

from tokenizers import AddedToken, Regex, Tokenizer, decoders, normalizers, processors
from transformers import AutoTokenizer

from step_datagen import StepError
from step_trainer.backbones.backbone import Frame
from step_trainer.model.model import Model

_PROBE = "The  {cat} &#60; sleeps ."
_COMMON_CHARACTERS = "".join(map(chr, range(128)))


def escaped_characters(model: Model) -> dict[str, str]:
    """The characters that the exported tokenizer writes as numbers, each with its spelling."""
    spellings = {c: model.codec.escape(c) for c in _COMMON_CHARACTERS + model.card.escaped}
    return {c: spelling for c, spelling in spellings.items() if spelling not in (c, "")}


def write_tokenizer(
    model: Model, folder: Path, before: Sequence[int], frame: Frame, rows: int
) -> int:
    """Write one with `rows` tokens, which puts the ids `before` and the frame around each text.

    Returns the id that pads.
    """
    tokenizer, encoder = _without_sentinels(model), model.tokenizer
    if before and max(before) >= len(encoder.vocabulary.pieces):
        names = {n: f"<spare_{n}>" for n in range(len(encoder.vocabulary.pieces), rows)}
        names |= {n: f"<prefix_{place}>" for place, n in enumerate(before) if n in names}
        tokenizer.add_special_tokens([AddedToken(name, special=True) for name in names.values()])
    _escape(tokenizer, model)
    parts = {
        "before": [*([] if frame.start is None else [frame.start]), *before],
        "end": [frame.end],
    }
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
    pad = "<pad>" if tokenizer.token_to_id("<pad>") is not None else eos
    settings = {
        # A family's own class would rebuild the steps above.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": eos,
        "pad_token": pad,
        "padding_side": "right" if model.network.config.is_encoder_decoder else "left",
        "split_special_tokens": True,
        "clean_up_tokenization_spaces": False,
        "model_input_names": ["input_ids", "attention_mask"],
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=2))
    return int(tokenizer.token_to_id(pad) or 0)


def require_own_steps(folder: Path) -> None:
    """Make sure that `AutoTokenizer` keeps our steps. For some families it ignores the class."""
    expected = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(_PROBE).ids
    path = folder / "tokenizer_config.json"
    settings = json.loads(path.read_text())
    # An entry without a class names no code, and makes it keep to `tokenizer_class`.
    for more in {}, {"auto_map": {"AutoTokenizer": [None, None]}}:
        path.write_text(json.dumps(settings | more, indent=2))
        if AutoTokenizer.from_pretrained(folder)(_PROBE).input_ids == expected:
            return
    raise StepError("transformers rebuilds this family's tokenizer, so an export would be wrong")


def _without_sentinels(model: Model) -> Tokenizer:
    """`predict` prints T5's sentinels and `<unk>`, so they are no special tokens to be skipped."""
    stored, encoder = json.loads(model.tokenizer.to_json()), model.tokenizer
    printed = {*encoder.sentinel_ids, encoder.unknown_id} & {*range(len(stored["model"]["vocab"]))}
    stored["added_tokens"] = [
        token for token in stored["added_tokens"] if token["id"] not in printed
    ]
    for token in stored["added_tokens"]:
        token["special"] &= token["content"] not in encoder.added_tokens
        token["normalized"] = False  # Otherwise the escapes would change their names.
    return Tokenizer.from_str(json.dumps(stored))


def _escape(tokenizer: Tokenizer, model: Model) -> None:
    """Build the text codec into the tokenizer, for the characters that are known by now."""
    escaped, encoder = escaped_characters(model), model.tokenizer
    tokenizer.normalizer = normalizers.Sequence(
        [
            normalizers.NFC(),
            normalizers.Replace(Regex(r"\p{Zs}+"), " "),
            normalizers.Replace(Regex(r"\A | \z"), ""),
            normalizers.Replace(Regex(r"&(?=#[0-9]{1,7};)"), "&#38;"),
            *(normalizers.Replace(character, number) for character, number in escaped.items()),
            *([normalizers.Prepend(" ")] if encoder.leading_space else []),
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
            decoders.Replace("<extra_id_", " <extra_id_"),
            *(decoders.Replace(token, f" {token} ") for token in encoder.added_tokens),
            decoders.Replace(Regex(r"\s+"), " "),
            decoders.Replace(Regex(r"\A | \z" + r"| ?&#; ?" * bool(encoder.added_tokens)), ""),
            *(decoders.Replace(number, character) for character, number in escaped.items()),
            decoders.Replace("&#38;", "&"),
        ]
    )
