"""Opening a model: any T5 by its name, or a folder that training wrote."""

import os
from pathlib import Path
from typing import Any

import msgspec
import safetensors.torch
import torch
from torch import Tensor, nn
from transformers.utils.hub import cached_file

from step_datagen import StepError, TextEncoder
from step_trainer.backbones.families import load_network
from step_trainer.backbones.hardware import choose_device
from step_trainer.model.card import CARD_FILE, locate, read_card
from step_trainer.model.model import VECTORS_FILE, Model, no_progress_bars

_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "spiece.model")


def load(name_or_path: str | os.PathLike[str], device: str | torch.device = "auto") -> Model:
    """Load a T5 by name or path, a checkpoint, or the newest model of a training folder."""
    place, card, chosen = locate(name_or_path), read_card(name_or_path), choose_device(str(device))
    model = Model(_load_network(place), TextEncoder(place), _tokenizer_files(place), card)
    if Path(place, CARD_FILE).is_file():
        for name, vectors in read_tensors(Path(place, VECTORS_FILE)).items():
            setattr(model, name, nn.Parameter(vectors))
    for parameter in model.parameters():
        # Loaded weights can be views of their file, which a later run may replace.
        parameter.data = parameter.data.to(chosen, copy=True)
    return model.eval()


def read_tensors(path: Path) -> dict[str, Tensor]:
    """The tensors of a safetensors file."""
    try:
        return safetensors.torch.load_file(path)
    except safetensors.SafetensorError as error:
        raise StepError(f"{path} is damaged ({error}). Restore it from a copy.") from None


def _load_network(place: str) -> Any:
    if os.path.exists(place) and not Path(place, "config.json").is_file():
        raise StepError(f"{place} holds no model: it has no config.json and no checkpoint")
    if not os.path.exists(place) and (place.count("/") > 1 or place.startswith((".", "/"))):
        raise StepError(f"{place}: no such folder")
    try:
        with no_progress_bars():
            network, missing = load_network(place)
    except (OSError, ValueError, safetensors.SafetensorError) as error:
        reason = str(error).partition("\n")[0]
        if not os.path.exists(place):
            reason = f"there is no such folder, and fetching it as a name failed ({reason})"
        raise StepError(f"cannot load the model {place}: {reason}") from None
    if not os.path.exists(place) and _find_file(place, CARD_FILE):
        raise StepError(
            f"{place} is a STEP model, and those load from a folder. "
            f"Fetch it with: hf download {place} --local-dir DIR"
        )
    if missing:
        raise StepError(f"{place} is not a whole T5: it lacks {missing[0]}")
    return network


def _tokenizer_files(place: str) -> dict[str, bytes]:
    paths = {name: _find_file(place, name) for name in _TOKENIZER_FILES}
    files = {name: Path(path).read_bytes() for name, path in paths.items() if path}
    settings = msgspec.json.decode(files.get("tokenizer_config.json", b"{}"))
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
