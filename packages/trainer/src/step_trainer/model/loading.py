"""Opening a model: one of transformers by its name, or a folder that training wrote."""

import copy
import os
import pickle
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import msgspec
import safetensors.torch
import torch
import transformers
from torch import Tensor, nn
from transformers.utils.hub import cached_file

from step_datagen import StepError, TextEncoder
from step_datagen.storage.stored_json import Damaged, decode_json
from step_trainer.backbones.adapters import add_adapters
from step_trainer.backbones.families import is_t5, load_network
from step_trainer.backbones.hardware import choose_device, is_out_of_memory, reporting_out_of_memory
from step_trainer.backbones.trial import require_trainable
from step_trainer.model import published
from step_trainer.model.card import (
    ADAPTERS_FILE,
    BUNDLED,
    CARD_FILE,
    VECTORS_FILE,
    locate,
    read_card,
)
from step_trainer.model.checksums import fingerprint_of, require_checksums
from step_trainer.model.difference import add_difference, read_base, tokenizer_name
from step_trainer.model.model import Model, no_progress_bars

_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "spiece.model")

_last_encoder: list[tuple[dict[str, bytes], TextEncoder]] = []


def load(name_or_path: str | os.PathLike[str], device: str | torch.device = "auto") -> Model:
    """Load a model by name or path, a checkpoint, or the newest model of a training folder."""
    place, card, chosen = locate(name_or_path), read_card(name_or_path), choose_device(str(device))
    # Its owner may edit a model's other files.
    require_checksums(Path(place), "*.safetensors*")
    home = card.adapters.base if card.adapters else place
    if card.adapters and home == BUNDLED.name:
        home = str(BUNDLED)
    network, prefix = _load_base(place, home) if card.adapters else _load_network(place)
    has_tokenizer = (
        prefix is None or _find_file(home, "tokenizer.json") or _find_file(home, "spiece.model")
    )
    tokenizer = tokenizer_name(home) if has_tokenizer else published.TOKENIZER
    model = Model(network, *_load_tokenizer(tokenizer), card)
    model.home = os.path.abspath(home) if os.path.exists(home) else home
    if home == str(BUNDLED):  # By its name it is found on any machine.
        model.home = BUNDLED.name
    _require_fitting_tokenizer(model, place)
    if card.adapters:
        _set_adapters(model, Path(place, ADAPTERS_FILE))
    if Path(place, CARD_FILE).is_file():
        _set_vectors(model, Path(place, VECTORS_FILE))
    else:
        name = Path(model.home).name if os.path.exists(home) else home
        model.card = msgspec.structs.replace(
            card, base=name, kind="plain" if prefix is None else "step"
        )
        model.prefix = None if prefix is None else nn.Parameter(prefix)
    for name, parameter in model.named_parameters():
        if not parameter.detach().sum().isfinite():
            raise Damaged(f"{place} is damaged: {name} is not finite. Restore it from a copy.")
        # Loaded weights can be views of their file, which a later run may replace.
        with reporting_out_of_memory("loading the model"):
            parameter.data = parameter.data.to(chosen, copy=True)
    model.to(chosen)
    if not (is_t5(network) or Path(place, CARD_FILE).is_file()):
        require_trainable(model.setup(), place)
    return model.eval()


def read_tensors(path: Path) -> dict[str, Tensor]:
    """The tensors of a safetensors file."""
    try:
        return safetensors.torch.load_file(path)
    except (safetensors.SafetensorError, FileNotFoundError) as error:
        raise Damaged(f"{path} is damaged ({error}). Restore it from a copy.") from None


def _load_base(place: str, base: str) -> tuple[Any, Tensor | None]:
    try:
        return _load_network(base)
    except StepError as error:
        raise StepError(
            f"{place} holds only LoRA's updates, and needs its base model: {error}. If that has "
            f"moved, mend `base` in {CARD_FILE}."
        ) from None


def _load_network(place: str) -> tuple[Any, Tensor | None]:
    """The network, and a prefix if it is the published checkpoint."""
    if base := read_base(place):
        network, _ = _load_network(locate(base.name))
        add_difference(network, place, base)
        return network, None
    if os.path.exists(place) and not Path(place, "config.json").is_file():
        raise Damaged(f"{place} holds no model: it has no config.json and no checkpoint")
    if not os.path.exists(place) and (place.count("/") > 1 or place.startswith((".", "/"))):
        raise StepError(f"{place}: no such folder")
    try:
        with no_progress_bars():
            config, _ = transformers.PretrainedConfig.get_config_dict(place)
            if published.is_published(config):
                return published.from_published(place, config, _read_weights(place))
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
            if get_close_matches(place.lower(), [BUNDLED.name], cutoff=0.8):
                reason += f". Did you mean {BUNDLED.name!r}?"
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
    return network, None


def _read_weights(place: str) -> dict[str, Tensor]:
    if path := _find_file(place, "model.safetensors"):
        return read_tensors(Path(path))
    return dict(torch.load(str(cached_file(place, "pytorch_model.bin")), "cpu", weights_only=True))


def _set_adapters(model: Model, path: Path) -> None:
    adapters, tensors = model.card.adapters, read_tensors(path)
    assert adapters is not None
    if fingerprint_of(model.network) != adapters.base_fingerprint:
        raise StepError(
            f"{path.parent} was trained on other weights than {adapters.base} has now. "
            f"Restore them, or name their place as `base` in {CARD_FILE}."
        )
    add_adapters(model.network, adapters.rank, seed=0)
    expected = {name: weight.shape for name, weight in model.adapter_weights().items()}
    if expected != {name: tensor.shape for name, tensor in tensors.items()}:
        raise StepError(f"{path} does not fit {CARD_FILE}. Copy all files from one model.")
    model.network.load_state_dict(tensors, strict=False)


def _require_fitting_tokenizer(model: Model, place: str) -> None:
    config, tokens = model.network.config, len(model.tokenizer.vocabulary.pieces)
    rows = model.backbone().token_embeddings.num_embeddings
    if tokens > rows:
        raise StepError(
            f"{place}: the tokenizer has {tokens:,} tokens, and the model {rows:,} embeddings. "
            "After adding tokens, call resize_token_embeddings before saving."
        )
    if is_t5(model.network) and config.eos_token_id != model.tokenizer.eos_id:
        raise StepError(
            f"{place}: end-of-sequence is {model.tokenizer.eos_id} in the tokenizer, and "
            f"{config.eos_token_id} in config.json. Use the model's own tokenizer."
        )
    if config.is_encoder_decoder and not 0 <= config.decoder_start_token_id < rows:
        raise StepError(f"{place}: decoder_start_token_id in config.json is no token")


def _set_vectors(model: Model, path: Path) -> None:
    vectors, card = read_tensors(path), model.card
    width = model.backbone().token_embeddings.embedding_dim
    shapes = {}
    if card.kind == "step" and card.relations:
        shapes["relation_embeddings"] = len(card.relations), width
        shapes["operation_embeddings"] = len(card.operations), width
    if "prefix" in vectors:
        shapes["prefix"] = vectors["prefix"].numel() // width, width
    if shapes != {name: tensor.shape for name, tensor in vectors.items()}:
        raise StepError(f"{path} does not fit {CARD_FILE}. Copy all files from one model.")
    for name, tensor in vectors.items():
        setattr(model, name, nn.Parameter(tensor.float()))


def _load_tokenizer(place: str) -> tuple[TextEncoder, dict[str, bytes]]:
    """Building an encoder takes 0.4 s, and models that are loaded in turn mostly have the same."""
    files = _tokenizer_files(place)
    same = [encoder for known, encoder in _last_encoder if known == files]
    encoder = copy.copy(same[0]) if same else TextEncoder(place)
    encoder.name = place
    _last_encoder[:] = [(files, encoder)]
    return encoder, files


def _tokenizer_files(place: str) -> dict[str, bytes]:
    paths = {name: _find_file(place, name) for name in _TOKENIZER_FILES}
    if not (paths["tokenizer.json"] or paths["spiece.model"]):
        paths |= {name: _find_file(place, name) for name in ("vocab.json", "merges.txt")}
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
