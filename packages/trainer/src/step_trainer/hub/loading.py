"""Opening a model: one of transformers by its name, or a folder that training wrote.

What needs transformers is imported where it is used, so that a bare model does not wait for it.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from msgspec.structs import replace
from torch import Tensor, nn

from step_datagen import StepError, TextEncoder
from step_datagen.storage import Damaged, require_checksums
from step_trainer.data.text_codec import TextCodec
from step_trainer.formats.checkpoint_folder import CARD_FILE, resume_points
from step_trainer.formats.model_card import ADAPTERS_FILE, VECTORS_FILE, ModelCard
from step_trainer.formats.model_folder import (
    read_base,
    require_fitting_tokenizer,
    require_model_folder,
)
from step_trainer.formats.t5_config import read_t5_config
from step_trainer.formats.tokenizer_files import find_files, load_with_files
from step_trainer.hardware import choose_device, reporting_out_of_memory
from step_trainer.hub.difference import add_difference, tokenizer_name
from step_trainer.hub.names import BUNDLED, locate, read_card
from step_trainer.model import Model, fingerprint_of
from step_trainer.stock.lora import add_adapters
from step_trainer.t5.bare import BareT5
from step_trainer.t5.packed import is_t5

_PUBLISHED_TOKENIZER = "google-t5/t5-base"


def load(
    name_or_path: str | os.PathLike[str], device: str | torch.device = "auto", *, bare: bool = False
) -> Model:
    """Load a model by name or path, a checkpoint, or the newest model of a training folder.

    A `bare` model starts sooner, since a T5 of ours then needs no transformers. It only predicts.
    """
    place, card, chosen = locate(name_or_path), read_card(name_or_path), choose_device(str(device))
    # Its owner may edit a model's other files.
    require_checksums(Path(place), "*.safetensors*")
    home = card.adapters.base if card.adapters else place
    if card.adapters and home in BUNDLED:
        home = str(BUNDLED[home])
    is_ours = Path(place, CARD_FILE).is_file()
    bare = bare and is_ours
    network, prefix = _load_base(place, home) if card.adapters else _load_network(place, bare)
    lacks_tokenizer = prefix is not None and not find_files(home, "tokenizer.json", "spiece.model")
    tokenizer = _PUBLISHED_TOKENIZER if lacks_tokenizer else tokenizer_name(home)
    model = Model(network, *load_with_files(tokenizer), card)
    # By its name, a bundled model is found on any machine.
    is_folder = os.path.exists(home)
    name = Path(os.path.abspath(home)).name if is_folder else home
    model.weights_path = (
        os.path.abspath(home) if is_folder and Path(home) not in BUNDLED.values() else name
    )
    rows = model.backbone().token_embeddings.num_embeddings
    require_fitting_tokenizer(place, model.tokenizer, network.config, rows)
    if is_ours:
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
        from step_trainer.stock.trial import require_trainable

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


def _load_network(place: str, bare: bool = False) -> tuple[Any, Tensor | None]:
    """The network, and a prefix if it is the published checkpoint."""
    if base := read_base(place):
        network, _ = _load_network(locate(base.name), bare)
        add_difference(network, place, base)
        return network, None
    require_model_folder(place)
    if bare and (network := _load_bare_t5(place)):
        return network, None
    from step_trainer.hub.networks import open_network

    return open_network(place)


def _load_bare_t5(place: str) -> BareT5 | None:
    """None leaves the model to transformers, as well as the message if it is faulty."""
    files = find_files(place, "config.json", "model.safetensors")
    if len(files) < 2 or not (config := read_t5_config(files["config.json"])):
        return None
    tensors = read_tensors(files["model.safetensors"])
    shapes = {name: tuple(t.shape) for name, t in tensors.items() if t.dtype == torch.float32}
    return BareT5(config, tensors) if len(shapes) == len(tensors) and config.fits(shapes) else None


def _set_adapters(model: Model, path: Path) -> None:
    adapters, tensors = model.card.adapters, read_tensors(path)
    assert adapters is not None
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
    vectors, card = read_tensors(path), model.card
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
