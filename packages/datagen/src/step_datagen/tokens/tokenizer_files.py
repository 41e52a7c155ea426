"""Finding and reading a tokenizer's files, without transformers."""

import json
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import tokenizers

from step_datagen.errors import StepError
from step_datagen.storage.stored_json import decode_json
from step_datagen.tokens.vocabulary import USUAL_ENDS, Vocabulary

_FILES = ("tokenizer.json", "spiece.model", "vocab.json")


def load_tokenizer(name: str) -> tokenizers.Tokenizer:
    """The tokenizer of a Hugging Face name, a folder or a file."""
    path = Path(name) if Path(name).is_file() else find_file(name, *_FILES)
    try:
        if path.suffix == ".model":
            return _from_sentencepiece(path.read_bytes())
        if path.name == "vocab.json":
            merges = find_file(str(path.parent) if Path(name).exists() else name, "merges.txt")
            byte_level: Any = tokenizers.ByteLevelBPETokenizer
            return tokenizers.Tokenizer.from_str(byte_level(str(path), str(merges)).to_str())
        return tokenizers.Tokenizer.from_file(str(path))
    except Exception as error:  # tokenizers raises a bare Exception.
        raise StepError(f"{path} is no tokenizer that we can read: {error}") from None


def read_settings(name: str, file: str) -> dict[str, Any]:
    """A JSON file that lies beside the tokenizer. It is empty if there is none."""
    try:
        path = find_file(str(Path(name).parent) if Path(name).is_file() else name, file)
    except StepError:
        return {}
    return decode_json(path.read_bytes(), dict[str, Any], path)


def named_end(name: str) -> str | None:
    """The end-of-sequence token that the tokenizer's settings name. GPT-2's and BART's don't."""
    for file in "tokenizer_config.json", "special_tokens_map.json":
        if named := read_settings(name, file).get("eos_token"):
            return named.get("content") if isinstance(named, dict) else str(named)
    return None


def end_of_sequence(name: str, ids: Mapping[str, int]) -> int | None:
    """The id of the token that the tokenizer's settings name, or else of one with a usual name."""
    return next((ids[t] for t in (named_end(name), *USUAL_ENDS) if t and t in ids), None)


def without_merges_into(tokenizer: tokenizers.Tokenizer, token: str) -> tokenizers.Tokenizer:
    """A tokenizer that spells the word `token` in smaller pieces."""
    stored = json.loads(tokenizer.to_str())
    if merges := stored["model"].get("merges"):
        stored["model"]["merges"] = [merge for merge in merges if "".join(merge) != token]
    return tokenizers.Tokenizer.from_str(json.dumps(stored))


def find_file(name: str, *files: str) -> Path:
    if Path(name).exists():
        for candidate in (Path(name, file) for file in files):
            if candidate.is_file():
                return candidate
        raise StepError(f"{name} has no {' or '.join(files)}, so it holds no tokenizer")

    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    problem = "it has no such file"
    absent = set()
    for fetch in (try_to_load_from_cache, hf_hub_download):  # A cached file costs no request.
        for file in [file for file in files if file not in absent]:
            try:
                if isinstance(found := fetch(name, file), str):
                    return Path(found)
                if found is not None:  # Nor does one that the cache knows to be absent.
                    absent.add(file)
            except Exception as error:  # The hub's errors share no base class.
                problem = str(error).strip().split("\n")[0]
    raise StepError(
        f"cannot load the tokenizer {name}: it is no folder, and the Hugging Face Hub gave no "
        f"{' or '.join(files)} for it ({problem})"
    )


def _from_sentencepiece(data: bytes) -> tokenizers.Tokenizer:
    """mT5 and some others are published as a SentencePiece model only."""
    from tokenizers import models, normalizers, pre_tokenizers

    model = import_module("sentencepiece.sentencepiece_model_pb2").ModelProto.FromString(data)
    training = model.trainer_spec
    normalizing = model.normalizer_spec
    if training.model_type != training.UNIGRAM:
        raise ValueError("it is no unigram model")
    pieces = [(piece.piece, piece.score) for piece in model.pieces]
    if not Vocabulary([piece for piece, _ in pieces]).sentinel_ids:
        pieces += [(f"<extra_id_{number}>", 0.0) for number in reversed(range(100))]
    tokenizer = tokenizers.Tokenizer(
        models.Unigram(pieces, training.unk_id, byte_fallback=training.byte_fallback)
    )
    if normalizing.precompiled_charsmap:
        tokenizer.normalizer = normalizers.Precompiled(normalizing.precompiled_charsmap)
    splitters = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    tokenizer.pre_tokenizer = (
        pre_tokenizers.Sequence(splitters)
        if training.split_by_whitespace
        else pre_tokenizers.Metaspace(split=False)
    )
    return tokenizer
