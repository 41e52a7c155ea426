"""A tokenizer that does by itself what `predict` does around the network."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tokenizers import AddedToken, Tokenizer, processors

from step_datagen import TextEncoder
from step_trainer.data.text_codec import TextCodec
from step_trainer.exports.escapes import add_codec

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
    encoder = codec.tokenizer
    embeddings = all_embeddings - len(prefix_ids)
    tokenizer = _without_sentinels(encoder, embeddings)
    names = [f"<spare_{n}>" for n in range(len(encoder.vocabulary.pieces), embeddings)]
    names += [f"<prefix_{n}>" for n in range(len(prefix_ids))]
    tokenizer.add_special_tokens([AddedToken(name, special=True) for name in names])
    add_codec(tokenizer, codec, escaped)
    before = [*prefix_ids, *task_ids]
    if start is not None:
        before.insert(0, start)
    parts = {"before": before, "end": [end]}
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
    pad = eos if tokenizer.token_to_id("<pad>") is None else "<pad>"
    unknown = eos if tokenizer.token_to_id("<unk>") is None else "<unk>"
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
    added = stored["added_tokens"]
    vocabulary = stored["model"]["vocab"]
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
    printed = {number for number in encoder.sentinel_ids if number < len(stored["model"]["vocab"])}
    stored["added_tokens"] = [
        token
        for token in stored["added_tokens"]
        if token["id"] not in printed and token["id"] < embeddings
    ]
    for token in stored["added_tokens"]:
        if token["content"] in encoder.added_tokens:
            token["special"] = False
        token["normalized"] = False  # Otherwise the escapes would change their names.
    return Tokenizer.from_str(json.dumps(stored))
