"""An export for stock transformers. The one for CTranslate2 is converted from it."""

from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer
from torch import Tensor
from transformers.models.auto.tokenization_auto import MODELS_WITH_INCORRECT_HUB_TOKENIZER_CLASS

from step_datagen import StepError
from step_datagen.storage import copy_permissions
from step_trainer.exports.prefix_rows import append_prefix, spread_outliers
from step_trainer.exports.snippet import Decoding
from step_trainer.exports.tokenizer import Surroundings, write_tokenizer
from step_trainer.model import Model
from step_trainer.stock.lora import merge_adapters
from step_trainer.t5.packed import is_t5

_PROBE = "The  {cat} &#60; sleeps ."


def decoding_of(model: Model) -> Decoding:
    """An export leaves half of a model's positions to the input."""
    backbone = model.backbone()
    is_seq2seq = model.network.config.is_encoder_decoder
    room = backbone.longest_target(0) // 2
    max_tokens = min(model.card.default_limit, room)
    has_last_position = getattr(model.network.config, "max_position_embeddings", None)
    forced_token = None
    if is_seq2seq and backbone.frame.start is not None:
        forced_token = model.tokenizer.vocabulary.pieces[backbone.frame.start]
    return Decoding(is_seq2seq, max_tokens, room if has_last_position else None, forced_token)


@torch.no_grad()
def write_for_transformers(
    model: Model, prefix: Tensor | None, task_ids: list[int], folder: Path, for_int8: bool
) -> None:
    """The tokenizer puts `prefix` and `task_ids` before each input. This changes `model`."""
    network = model.network
    frame = model.backbone().frame
    decoding = decoding_of(model)
    merge_adapters(network)
    prefix_ids = [] if prefix is None else append_prefix(network, prefix)
    if for_int8 and is_t5(network):
        spread_outliers(network)
    surroundings = Surroundings(frame.start, frame.end, prefix_ids, task_ids)
    pad_id = _write_tokenizer(model, surroundings, folder)
    network.generation_config = transformers.GenerationConfig(  # type: ignore[no-untyped-call]
        max_new_tokens=decoding.max_steps,
        eos_token_id=model.tokenizer.eos_id,
        pad_token_id=pad_id,
        decoder_start_token_id=getattr(network.config, "decoder_start_token_id", None),
        forced_bos_token_id=frame.start if decoding.forced_token else None,
        suppress_tokens=prefix_ids or None,
        # They are never the likeliest, but would take a share of each beam's probability.
        renormalize_logits=True,
    )
    network.config.step_export = True
    network.config.task_specific_params = None
    network.save_pretrained(folder)
    copy_permissions(folder / "config.json", folder.glob("*.safetensors"))
    _require_our_tokenizer(folder)


def _write_tokenizer(model: Model, surroundings: Surroundings, folder: Path) -> int:
    """Returns the id that pads."""
    config = model.network.config
    settings: dict[str, Any] = {"padding_side": "right" if config.is_encoder_decoder else "left"}
    if config.model_type in MODELS_WITH_INCORRECT_HUB_TOKENIZER_CLASS:
        # These families ignore `tokenizer_class`, unless there is such an entry. It names no code.
        settings["auto_map"] = {"AutoTokenizer": [None, None]}
    embeddings = model.network.get_input_embeddings().num_embeddings
    escaped = model.card.escaped
    return write_tokenizer(folder, model.codec, escaped, embeddings, surroundings, settings)


def _require_our_tokenizer(folder: Path) -> None:
    ours = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(_PROBE).ids
    if transformers.AutoTokenizer.from_pretrained(folder)(_PROBE).input_ids != ours:
        raise StepError("transformers rebuilds this family's tokenizer: the export would be wrong")
