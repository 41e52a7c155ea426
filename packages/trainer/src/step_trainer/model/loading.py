"""Opening a model: any T5 by its name, or a folder that training wrote."""

import os
import pickle
from pathlib import Path
from typing import Any

import msgspec
import safetensors.torch
import torch
from torch import Tensor, nn
from transformers.utils.hub import cached_file

from step_datagen import StepError, TextEncoder
from step_datagen.storage.stored_json import Damaged, decode_json
from step_trainer.backbones.families import load_network
from step_trainer.backbones.hardware import choose_device, is_out_of_memory, reporting_out_of_memory
from step_trainer.model.card import CARD_FILE, VECTORS_FILE, locate, read_card
from step_trainer.model.checksums import require_checksums
from step_trainer.model.model import Model, no_progress_bars

_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "spiece.model")


def load(name_or_path: str | os.PathLike[str], device: str | torch.device = "auto") -> Model:
    """Load a T5 by name or path, a checkpoint, or the newest model of a training folder."""
    place, card, chosen = locate(name_or_path), read_card(name_or_path), choose_device(str(device))
    # Its owner may edit a model's other files.
    require_checksums(Path(place), "*.safetensors")
    model = Model(_load_network(place), TextEncoder(place), _tokenizer_files(place), card)
    _require_fitting_tokenizer(model, place)
    if Path(place, CARD_FILE).is_file():
        _set_vectors(model, Path(place, VECTORS_FILE))
    for name, parameter in model.named_parameters():
        if not parameter.detach().sum().isfinite():
            raise Damaged(f"{place} is damaged: {name} is not finite. Restore it from a copy.")
        # Loaded weights can be views of their file, which a later run may replace.
        with reporting_out_of_memory("loading the model"):
            parameter.data = parameter.data.to(chosen, copy=True)
    return model.eval()


def read_tensors(path: Path) -> dict[str, Tensor]:
    """The tensors of a safetensors file."""
    try:
        return safetensors.torch.load_file(path)
    except (safetensors.SafetensorError, FileNotFoundError) as error:
        raise Damaged(f"{path} is damaged ({error}). Restore it from a copy.") from None


def _load_network(place: str) -> Any:
    if os.path.exists(place) and not Path(place, "config.json").is_file():
        raise Damaged(f"{place} holds no model: it has no config.json and no checkpoint")
    if not os.path.exists(place) and (place.count("/") > 1 or place.startswith((".", "/"))):
        raise StepError(f"{place}: no such folder")
    try:
        with no_progress_bars():
            network = load_network(place)
    except StepError:
        raise
    except Exception as error:  # transformers, the Hub and torch's loader share no base class.
        reason = str(error).partition("\n")[0] or f"a file is damaged ({type(error).__name__})"
        if isinstance(error, pickle.UnpicklingError):
            reason = (
                "its .bin file is damaged, or holds code beside the weights, which we never run"
            )
        if not os.path.exists(place):
            reason = f"there is no such folder, and fetching it as a name failed ({reason})"
        may_pass = (
            isinstance(error, MemoryError)
            or getattr(error, "errno", None)
            or is_out_of_memory(error)
        )
        raise (StepError if may_pass else Damaged)(
            f"cannot load the model {place}: {reason}"
        ) from None
    if not os.path.exists(place) and _find_file(place, CARD_FILE):
        raise StepError(
            f"{place} is a STEP model, and those load from a folder. "
            f"Fetch it with: hf download {place} --local-dir DIR"
        )
    return network


def _require_fitting_tokenizer(model: Model, place: str) -> None:
    config, tokens = model.network.config, len(model.tokenizer.vocabulary.pieces)
    rows = model.backbone().token_embeddings.num_embeddings
    if tokens > rows:
        raise StepError(
            f"{place}: the tokenizer has {tokens:,} tokens, and the model {rows:,} embeddings. "
            "After adding tokens, call resize_token_embeddings before saving."
        )
    if config.eos_token_id != model.tokenizer.eos_id:
        raise StepError(
            f"{place}: end-of-sequence is {model.tokenizer.eos_id} in the tokenizer, and "
            f"{config.eos_token_id} in config.json. Use the model's own tokenizer."
        )
    if not 0 <= config.decoder_start_token_id < rows:
        raise StepError(f"{place}: decoder_start_token_id in config.json is no token")


def _set_vectors(model: Model, path: Path) -> None:
    vectors, card = read_tensors(path), model.card
    width = model.backbone().token_embeddings.embedding_dim
    shapes = {}
    if card.kind == "step":
        shapes["relation_embeddings"] = len(card.relations), width
        shapes["operation_embeddings"] = len(card.operations), width
    if "prefix" in vectors:
        shapes["prefix"] = vectors["prefix"].numel() // width, width
    if shapes != {name: tensor.shape for name, tensor in vectors.items()}:
        raise StepError(f"{path} does not fit {CARD_FILE}. Copy all files from one model.")
    for name, tensor in vectors.items():
        setattr(model, name, nn.Parameter(tensor.float()))


def _tokenizer_files(place: str) -> dict[str, bytes]:
    paths = {name: _find_file(place, name) for name in _TOKENIZER_FILES}
    files = {name: Path(path).read_bytes() for name, path in paths.items() if path}
    stored = files.get("tokenizer_config.json", b"{}")
    settings = decode_json(stored, dict[str, Any], Path(place, "tokenizer_config.json"))
    # The clean-up would turn `cat .` into `cat.` for whoever decodes with transformers.
    settings["clean_up_tokenization_spaces"] = False
    return files | {"tokenizer_config.json": msgspec.json.encode(settings)}


def _find_file(place: str, name: str) -> str | None:
    return cached_file(
        place,
        name,
        _raise_exceptions_for_missing_entries=False,
        _raise_exceptions_for_connection_errors=False,
    )
