"""Which transformers models we can run, and with which backbone."""

import os
from collections.abc import Callable
from typing import Any

import torch
import transformers

from step_datagen import StepError
from step_trainer.backbones.backbone import Backbone, PrefixVectors
from step_trainer.backbones.packed_t5 import PackedT5

BackboneFactory = Callable[[Any, PrefixVectors, torch.dtype, float | None, bool], Backbone]
"""Takes the network, its prefix, the dtype, the dropout (None: its own) and whether to compile."""

BACKBONES: dict[str, BackboneFactory] = {"t5": PackedT5, "mt5": PackedT5}
"""By the `model_type` of the network's config."""


def load_network(place: str) -> Any:
    """The transformers model of a name or folder, once its weights are known to fit its config."""
    config = transformers.AutoConfig.from_pretrained(place, trust_remote_code=False)
    if config.model_type not in BACKBONES:
        raise StepError(f"{place} is a {config.model_type} model; name a T5")
    if getattr(config, "decoder_start_token_id", None) is None:
        config.decoder_start_token_id = config.pad_token_id or 0  # As in every T5.
    # For a `.bin` on the Hub, transformers would ask a bot there to convert it.
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
    network, report = transformers.AutoModelForSeq2SeqLM.from_pretrained(
        place,
        config=config,
        dtype=torch.float32,
        weights_only=True,
        ignore_mismatched_sizes=True,
        output_loading_info=True,
    )
    if missing := report["missing_keys"]:
        raise StepError(f"{place} is not a whole T5: it lacks {min(missing)}")
    surplus = [key for key in report["unexpected_keys"] if ".block." in key]
    if unfit := [key for key, *_ in report["mismatched_keys"]] + surplus:
        raise StepError(f"{place}: the weight {min(unfit)} does not fit config.json")
    if network.generation_config.decoder_start_token_id is None:
        network.generation_config.decoder_start_token_id = config.decoder_start_token_id
    return network
