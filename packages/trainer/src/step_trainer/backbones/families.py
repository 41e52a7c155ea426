"""Which transformers models we can run, and with which backbone."""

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


def load_network(place: str) -> tuple[Any, list[str]]:
    """The transformers model of a name or folder, and the weights that its files lack."""
    config = transformers.AutoConfig.from_pretrained(place, trust_remote_code=False)
    if config.model_type not in BACKBONES:
        raise StepError(f"{place} is a {config.model_type} model; name a T5")
    network, report = transformers.AutoModelForSeq2SeqLM.from_pretrained(
        place, dtype=torch.float32, use_safetensors=True, output_loading_info=True
    )
    return network, sorted(report["missing_keys"])
