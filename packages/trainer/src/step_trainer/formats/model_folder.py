"""What a model's files say before its weights are read, and why some models cannot be loaded."""

import os
import pickle
from collections.abc import Container, Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import msgspec

from step_datagen import StepError, TextEncoder
from step_datagen.storage import Damaged, read_versioned
from step_trainer.formats.checkpoint_folder import CARD_FILE
from step_trainer.formats.model_card import BASE_FILE
from step_trainer.formats.tokenizer_files import find_files

BASE_VERSION = 1
DIFFERENCE_FILE = "difference.safetensors.gz"

_PEFT_FILE = "adapter_config.json"
_TOKEN_IDS = ("bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id")


class Base(msgspec.Struct, frozen=True):
    """The network that a difference is added to."""

    version: int
    name: str
    fingerprint: str
    settings: dict[str, Any] = {}
    """What the difference was made from, and with which limit."""


def read_base(location: str) -> Base | None:
    """The base of the model in `location`, if that is stored as a difference."""
    if not Path(location, DIFFERENCE_FILE).exists():
        return None
    if not (path := Path(location, BASE_FILE)).exists():
        raise Damaged(f"{location} is damaged: it has no {BASE_FILE}", "Restore it from a copy.")
    return read_versioned(path, Base, BASE_VERSION)


def require_model_folder(location: str) -> None:
    """Refuse a path that holds no whole model. A name on the Hub passes."""
    if not os.path.exists(location):
        if location.count("/") > 1 or location.startswith((".", "/")):
            raise StepError(f"{location}: no such folder")
    elif Path(location, _PEFT_FILE).is_file():
        raise _peft_refusal(location)
    elif not Path(location, "config.json").is_file():
        raise Damaged(f"{location} holds no model: it has no config.json and no checkpoint")


def require_usable_config(
    location: str, config: Mapping[str, Any], families: Container[Any]
) -> None:
    """`config` is the content of config.json, and `families` are those that transformers has."""
    if not config and find_files(location, _PEFT_FILE):
        raise _peft_refusal(location)
    if "auto_map" in config and config.get("model_type") not in families:
        raise StepError(f"{location} needs code of its own to load, and we never run that")
    if "quantization_config" in config:
        raise StepError(f"{location} is quantized, and cannot be trained. Name its original.")
    if config.get("step_export"):
        raise StepError(
            f"{location} is an export, for transformers. Name the model that it was made from."
        )


def refuse_step_model_on_hub(location: str) -> None:
    if not os.path.exists(location) and find_files(location, CARD_FILE):
        raise StepError(
            f"{location} is a STEP model, and those load from a folder. "
            f"Fetch it with: hf download {location} --local-dir DIR"
        )


def require_fitting_tokenizer(
    location: str, tokenizer: TextEncoder, config: Any, rows: int
) -> None:
    """`config` is the network's, and `rows` the number of its token embeddings."""
    tokens = tokenizer.embeddings_needed
    if tokens > rows:
        raise StepError(
            f"{location}: the tokenizer has {tokens:,} tokens, and the model {rows:,} embeddings. "
            "After adding tokens, call resize_token_embeddings before saving."
        )
    if config.model_type in ("t5", "mt5") and config.eos_token_id != tokenizer.eos_id:
        raise StepError(
            f"{location}: end-of-sequence is {tokenizer.eos_id} in the tokenizer, and "
            f"{config.eos_token_id} in config.json. Use the model's own tokenizer."
        )
    if config.is_encoder_decoder and not 0 <= config.decoder_start_token_id < rows:
        raise StepError(f"{location}: decoder_start_token_id in config.json is no token")


def share_token_ids(config: Any) -> dict[str, Any]:
    """Put the special ids in the config and in its nested text config, where one lacks them."""
    text_config = config.get_text_config()
    tokens: dict[str, Any] = {}
    for name in _TOKEN_IDS:
        tokens[name] = getattr(config, name, None)
        if tokens[name] is None:
            tokens[name] = getattr(text_config, name, None)
    if config.is_encoder_decoder and tokens["decoder_start_token_id"] is None:
        # T5 starts with padding. T5Gemma, whose config is nested, starts with its start token.
        start = tokens["bos_token_id"] if text_config is not config else None
        tokens["decoder_start_token_id"] = start or tokens["pad_token_id"] or 0
    for part in config, text_config:
        for name, token in tokens.items():
            # End-of-sequence is read from every config, so it is set even if it is None.
            should_be_set = token is not None or name == "eos_token_id"
            if should_be_set and getattr(part, name, None) is None:
                setattr(part, name, token)
    return tokens


def loading_failure(
    location: str, error: Exception, bundled: Iterable[str], out_of_memory: bool
) -> StepError:
    """A fault that may pass, such as a lack of memory or of the disk, is no damage."""
    reason = str(error).partition("\n")[0] or f"a file is damaged ({type(error).__name__})"
    if isinstance(error, pickle.UnpicklingError):
        reason = "its .bin file is damaged, or holds code beside the weights, which we never run"
    if not os.path.exists(location):
        reason = f"there is no such folder, and fetching it as a name failed ({reason})"
        if near := get_close_matches(location.lower(), bundled, cutoff=0.8):
            reason += f". Did you mean {near[0]!r}?"
    message = f"cannot load the model {location}: {reason}"
    if out_of_memory or isinstance(error, MemoryError) or getattr(error, "errno", None):
        return StepError(message)
    return Damaged(message)


def _peft_refusal(location: str) -> StepError:
    return StepError(
        f"{location} is a peft adapter, and no whole model. Merge it into its base with peft's "
        "merge_and_unload(), save that and its tokenizer in a new folder with save_pretrained(), "
        "and name that folder."
    )
