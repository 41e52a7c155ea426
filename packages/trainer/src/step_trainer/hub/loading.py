"""Opening a model: one of transformers by its name, or a folder that training wrote.

What needs transformers is imported where it is used, so that predicting need not wait for it.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from msgspec.structs import replace
from torch import Tensor, nn

from step_datagen import StepError, TextEncoder
from step_datagen.storage import Damaged, require_checksums
from step_trainer.data.text_codec import TextCodec
from step_trainer.formats.checkpoint_folder import (
    CARD_FILE,
    refuse_unfinished_finetuning,
    resume_points,
)
from step_trainer.formats.model_card import ADAPTERS_FILE, VECTORS_FILE, Adapters, ModelCard
from step_trainer.formats.model_folder import (
    read_base,
    require_fitting_tokenizer,
    require_model_folder,
)
from step_trainer.formats.t5_config import read_t5_config
from step_trainer.formats.tokenizer_files import find_files, load_with_files
from step_trainer.hardware import choose_device, reporting_out_of_memory
from step_trainer.hub.difference import add_difference, tokenizer_name
from step_trainer.hub.lineage import with_all_stages
from step_trainer.hub.names import BUNDLED, locate, read_card
from step_trainer.model import Model, fingerprint_of
from step_trainer.stock.lora import add_adapters
from step_trainer.t5.bare import BareT5
from step_trainer.t5.packed import is_t5

_PUBLISHED_TOKENIZER = "google-t5/t5-base"


class _Network(NamedTuple):
    module: Any
    published_prefix: Tensor | None = None
    """Only the paper's checkpoint has one."""


def load(
    name_or_path: str | os.PathLike[str], device: str | torch.device = "auto", *, bare: bool = False
) -> Model:
    """Load a model by its name or folder, a checkpoint, or the newest one of a pre-training.

    A `bare` model starts sooner, since a T5 of ours then needs no transformers. It only predicts.
    """
    refuse_unfinished_finetuning(Path(name_or_path))
    location = locate(name_or_path)
    card = read_card(location)
    device = choose_device(str(device))
    # Its owner may edit a model's other files.
    require_checksums(Path(location), "*.safetensors*")
    if not Path(location, CARD_FILE).is_file():
        return _load_others_model(location, device)
    if card.adapters:
        model = _load_lora(location, card, card.adapters)
    else:
        model = _with_tokenizer(_load_network(location, inference_only=bare), location, card)
    _set_vectors(model, Path(location, VECTORS_FILE))
    _set_end_of_sequence(model, card)
    model.card = with_all_stages(model.card, location)
    _move(model, location, device)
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


def _load_others_model(location: str, device: torch.device) -> Model:
    """One that has no card: a plain model of transformers, or the paper's checkpoint."""
    network = _load_network(location)
    model = _with_tokenizer(network, location, ModelCard())
    model.card = ModelCard(base=_base_name(location), eos_id=model.tokenizer.eos_id)
    if network.published_prefix is not None:
        model.card = replace(model.card, kind="step")
        model.prefix = nn.Parameter(network.published_prefix)
    _move(model, location, device)
    if not is_t5(model.network):
        from step_trainer.stock.trial import require_trainable

        require_trainable(model.setup(torch.float32, dropout=0.0, compiled=False), location)
    return model.eval()


def _load_lora(location: str, card: ModelCard, adapters: Adapters) -> Model:
    """The base that the card names, with the updates that the folder holds."""
    base_location = str(BUNDLED.get(adapters.base, adapters.base))
    try:
        network = _load_network(base_location)
    except StepError as error:
        raise StepError(
            f"{location} holds only LoRA's updates, and needs its base model: {error}. If that "
            f"has moved, mend `base` in {CARD_FILE}."
        ) from None
    model = _with_tokenizer(network, base_location, card)
    _set_adapters(model, adapters, Path(location, ADAPTERS_FILE))
    return model


def _load_network(location: str, inference_only: bool = False) -> _Network:
    if base := read_base(location):
        module = _load_network(locate(base.name), inference_only).module
        add_difference(module, location, base)
        return _Network(module)
    require_model_folder(location)
    if inference_only and (module := _load_t5_without_transformers(location)):
        return _Network(module)
    from step_trainer.hub.networks import open_network

    return _Network(*open_network(location))


def _load_t5_without_transformers(location: str) -> BareT5 | None:
    """None leaves the model to transformers, as well as the message if it is faulty."""
    files = find_files(location, "config.json", "model.safetensors")
    if len(files) < 2:
        return None
    config = read_t5_config(files["config.json"])
    if config is None:
        return None
    tensors = read_tensors(files["model.safetensors"])
    is_fp32 = all(tensor.dtype == torch.float32 for tensor in tensors.values())
    shapes = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
    return BareT5(config, tensors) if is_fp32 and config.fits(shapes) else None


def _with_tokenizer(network: _Network, location: str, card: ModelCard) -> Model:
    """The model of a network that was loaded from `location`."""
    is_published = network.published_prefix is not None
    if is_published and not find_files(location, "tokenizer.json", "spiece.model"):
        tokenizer, tokenizer_files = load_with_files(_PUBLISHED_TOKENIZER)
    else:
        tokenizer, tokenizer_files = load_with_files(tokenizer_name(location))
    model = Model(network.module, tokenizer, tokenizer_files, card)
    model.weights_path = _lasting_name(location)
    embeddings = model.backbone().token_embeddings.num_embeddings
    require_fitting_tokenizer(location, tokenizer, network.module.config, embeddings)
    return model


def _lasting_name(location: str) -> str:
    """What finds a model from any working folder, and a bundled one on any machine."""
    if Path(location) in BUNDLED.values():
        return Path(location).name
    return os.path.abspath(location) if os.path.exists(location) else location


def _base_name(location: str) -> str:
    """How cards name a model of others: by its name on the Hub, or by its folder's own."""
    if not os.path.exists(location):
        return location
    name = Path(os.path.abspath(location)).name
    # A bundled model's name would bring its stages and its licence.
    return f"the folder {name}" if name in BUNDLED else name


@reporting_out_of_memory("loading the model")
def _move(model: Model, location: str, device: torch.device) -> None:
    for name, parameter in model.named_parameters():
        if not parameter.detach().sum().isfinite():
            cause = f"{location} is damaged: {name} is not finite"
            raise Damaged(cause, "Restore it from a copy.")
        # A later run may replace that file. Memory that torch has allocated can be resized.
        is_view_of_file = not parameter.untyped_storage().resizable()
        parameter.data = parameter.data.to(device, copy=is_view_of_file)
    model.to(device)


def _set_end_of_sequence(model: Model, card: ModelCard) -> None:
    eos_id = model.tokenizer.first_release_eos_id() if card.eos_id is None else card.eos_id
    model.card = replace(model.card, eos_id=eos_id)
    if eos_id != model.tokenizer.eos_id:
        model.tokenizer = TextEncoder(model.tokenizer.name, eos_id)
        model.codec = TextCodec(model.tokenizer)


def _set_adapters(model: Model, adapters: Adapters, path: Path) -> None:
    tensors = read_tensors(path)
    if fingerprint_of(model.network) != adapters.base_fingerprint:
        raise StepError(
            f"{path.parent} was trained on other weights than {adapters.base} has now. "
            f"Restore them, or name their place as `base` in {CARD_FILE}."
        )
    if adapters.blend < 1:
        from step_trainer.hub.networks import blend_network

        blend_network(model.network, model.card.origin, adapters.blend)
    add_adapters(model.network, adapters.rank, seed=0)
    expected = {name: weight.shape for name, weight in model.adapter_weights().items()}
    if expected != {name: tensor.shape for name, tensor in tensors.items()}:
        raise StepError(f"{path} does not fit {CARD_FILE}. Copy all files from one model.")
    model.network.load_state_dict(tensors, strict=False)


def _set_vectors(model: Model, path: Path) -> None:
    vectors = read_tensors(path)
    card = model.card
    width = model.backbone().token_embeddings.embedding_dim
    shapes = {}
    if card.kind == "step" and card.relations:
        shapes["relation_embeddings"] = len(card.relations + card.tag_patterns), width
        shapes["operation_embeddings"] = len(card.operations + card.edits), width
    if "prefix" in vectors:
        shapes["prefix"] = vectors["prefix"].numel() // width, width
    if shapes != {name: tensor.shape for name, tensor in vectors.items()}:
        raise StepError(f"{path} does not fit {CARD_FILE}. Copy all files from one model.")
    for name, tensor in vectors.items():
        setattr(model, name, nn.Parameter(tensor.float()))
