"""Opening a model: one of transformers by its name, or a folder that training wrote."""

import os
import pickle
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import transformers
from msgspec.structs import replace
from torch import Tensor, nn
from transformers.utils.hub import cached_file

from step_datagen import StepError, TextCodec, TextEncoder
from step_datagen.formats.model_card import ADAPTERS_FILE, VECTORS_FILE, ModelCard
from step_datagen.storage.checkpoint_folder import CARD_FILE, resume_points
from step_datagen.storage.checksums import require_checksums
from step_datagen.storage.stored_json import Damaged
from step_datagen.tokens.model_files import find_files, load_with_files
from step_trainer.hardware import choose_device, is_out_of_memory, reporting_out_of_memory
from step_trainer.hub import published
from step_trainer.hub.difference import add_difference, read_base, tokenizer_name
from step_trainer.hub.names import BUNDLED, locate, read_card
from step_trainer.hub.networks import blend_network, load_network
from step_trainer.model import Model, fingerprint_of, no_progress_bars
from step_trainer.stock.lora import add_adapters
from step_trainer.stock.trial import require_trainable
from step_trainer.t5.packed import is_t5

_PEFT_FILE = "adapter_config.json"


def load(name_or_path: str | os.PathLike[str], device: str | torch.device = "auto") -> Model:
    """Load a model by name or path, a checkpoint, or the newest model of a training folder."""
    place, card, chosen = locate(name_or_path), read_card(name_or_path), choose_device(str(device))
    # Its owner may edit a model's other files.
    require_checksums(Path(place), "*.safetensors*")
    home = card.adapters.base if card.adapters else place
    if card.adapters and home == BUNDLED.name:
        home = str(BUNDLED)
    network, prefix = _load_base(place, home) if card.adapters else _load_network(place)
    lacks_tokenizer = prefix is not None and not find_files(home, "tokenizer.json", "spiece.model")
    tokenizer = published.TOKENIZER if lacks_tokenizer else tokenizer_name(home)
    model = Model(network, *load_with_files(tokenizer), card)
    # By its name, the bundled model is found on any machine.
    is_folder = os.path.exists(home)
    name = Path(os.path.abspath(home)).name if is_folder else home
    model.home = os.path.abspath(home) if is_folder and home != str(BUNDLED) else name
    _require_fitting_tokenizer(model, place)
    if is_ours := Path(place, CARD_FILE).is_file():
        if card.adapters:
            _set_adapters(model, Path(place, ADAPTERS_FILE))
        _set_vectors(model, Path(place, VECTORS_FILE))
        _set_end_of_sequence(model, card)
    else:
        model.card = ModelCard(base=name, eos_id=model.tokenizer.eos_id)
        if prefix is not None:
            model.card, model.prefix = replace(model.card, kind="step"), nn.Parameter(prefix)
    _move(model, place, chosen)
    if not (is_ours or is_t5(network)):
        require_trainable(model.setup(torch.float32, 0.0, False), place)
    return model.eval()


def keep_end_of_sequence(model: Model, out: Path) -> None:
    """Give `model` the end-of-sequence with which the run in `out` began, if there is one."""
    for checkpoint in resume_points(out):
        with suppress(Damaged):  # Resuming reports that.
            _set_end_of_sequence(model, read_card(checkpoint))
            break


def read_tensors(path: Path) -> dict[str, Tensor]:
    """The tensors of a safetensors file."""
    try:
        return safetensors.torch.load_file(path)
    except (safetensors.SafetensorError, FileNotFoundError) as error:
        raise Damaged(f"{path} is damaged ({error})", "Restore it from a copy.") from None


@reporting_out_of_memory("loading the model")
def _move(model: Model, place: str, device: torch.device) -> None:
    for name, parameter in model.named_parameters():
        if not parameter.detach().sum().isfinite():
            raise Damaged(f"{place} is damaged: {name} is not finite", "Restore it from a copy.")
        # Loaded weights can be views of their file, which a later run may replace.
        parameter.data = parameter.data.to(device, copy=True)
    model.to(device)


def _set_end_of_sequence(model: Model, card: ModelCard) -> None:
    eos_id = model.tokenizer.first_release_eos_id() if card.eos_id is None else card.eos_id
    model.card = replace(model.card, eos_id=eos_id)
    if eos_id != model.tokenizer.eos_id:
        model.tokenizer = TextEncoder(model.tokenizer.name, eos_id)
        model.codec = TextCodec(model.tokenizer)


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
    if Path(place, _PEFT_FILE).is_file():
        raise _peft_refusal(place)
    if os.path.exists(place) and not Path(place, "config.json").is_file():
        raise Damaged(f"{place} holds no model: it has no config.json and no checkpoint")
    if not os.path.exists(place) and (place.count("/") > 1 or place.startswith((".", "/"))):
        raise StepError(f"{place}: no such folder")
    try:
        with no_progress_bars():
            config, _ = transformers.PretrainedConfig.get_config_dict(place)
            if not config and find_files(place, _PEFT_FILE):
                raise _peft_refusal(place)
            if published.is_published(config):
                return published.from_published(place, config, _read_weights(place))
            network = load_network(place)
    except StepError:
        raise
    except Exception as error:  # transformers, the Hub and torch's loader share no base class.
        raise _failure(place, error) from None
    if not os.path.exists(place) and find_files(place, CARD_FILE):
        raise StepError(
            f"{place} is a STEP model, and those load from a folder. "
            f"Fetch it with: hf download {place} --local-dir DIR"
        )
    return network, None


def _failure(place: str, error: Exception) -> StepError:
    """A fault that may pass, such as a lack of memory or of the disk, is no damage."""
    reason = str(error).partition("\n")[0] or f"a file is damaged ({type(error).__name__})"
    if isinstance(error, pickle.UnpicklingError):
        reason = "its .bin file is damaged, or holds code beside the weights, which we never run"
    if not os.path.exists(place):
        reason = f"there is no such folder, and fetching it as a name failed ({reason})"
        if get_close_matches(place.lower(), [BUNDLED.name], cutoff=0.8):
            reason += f". Did you mean {BUNDLED.name!r}?"
    may_pass = (
        isinstance(error, MemoryError) or getattr(error, "errno", None) or is_out_of_memory(error)
    )
    return (StepError if may_pass else Damaged)(f"cannot load the model {place}: {reason}")


def _peft_refusal(place: str) -> StepError:
    return StepError(
        f"{place} is a peft adapter, and no whole model. Merge it into its base with peft's "
        "merge_and_unload(), save that and its tokenizer in a new folder with save_pretrained(), "
        "and name that folder."
    )


def _read_weights(place: str) -> dict[str, Tensor]:
    if found := find_files(place, "model.safetensors"):
        return read_tensors(found["model.safetensors"])
    return dict(torch.load(str(cached_file(place, "pytorch_model.bin")), "cpu", weights_only=True))


def _set_adapters(model: Model, path: Path) -> None:
    adapters, tensors = model.card.adapters, read_tensors(path)
    assert adapters is not None
    if fingerprint_of(model.network) != adapters.base_fingerprint:
        raise StepError(
            f"{path.parent} was trained on other weights than {adapters.base} has now. "
            f"Restore them, or name their place as `base` in {CARD_FILE}."
        )
    if adapters.blend < 1:
        blend_network(model.network, model.card.origin, adapters.blend)
    add_adapters(model.network, adapters.rank, seed=0)
    expected = {name: weight.shape for name, weight in model.adapter_weights().items()}
    if expected != {name: tensor.shape for name, tensor in tensors.items()}:
        raise StepError(f"{path} does not fit {CARD_FILE}. Copy all files from one model.")
    model.network.load_state_dict(tensors, strict=False)


def _require_fitting_tokenizer(model: Model, place: str) -> None:
    config, tokens = model.network.config, model.tokenizer.embeddings_needed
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
