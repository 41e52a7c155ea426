"""Which transformers models we can run, and with which backbone."""

import os
from typing import Any

import torch
import transformers

from step_datagen import StepError
from step_trainer.backbones.backbone import Backbone, Setup
from step_trainer.backbones.stock import StockCausal, StockSeq2Seq
from step_trainer.backbones.t5.packed_t5 import PackedT5

_T5_TYPES = ("t5", "mt5")


def is_t5(network: Any) -> bool:
    return network.config.model_type in _T5_TYPES


def make_backbone(setup: Setup, has_adapters: bool = False) -> Backbone:
    if is_t5(setup.network) and not has_adapters:
        return PackedT5(setup)
    return (StockSeq2Seq if setup.network.config.is_encoder_decoder else StockCausal)(setup)


def load_network(place: str) -> Any:
    """The transformers model of a name or folder, once its weights are known to fit its config."""
    config = _load_config(place)
    if config.is_encoder_decoder and getattr(config, "decoder_start_token_id", None) is None:
        config.decoder_start_token_id = config.pad_token_id or 0  # As in every T5.
    seq2seq, causal = transformers.AutoModelForSeq2SeqLM, transformers.AutoModelForCausalLM
    loader: Any = seq2seq if config.is_encoder_decoder else causal
    only_encodes = any(name.endswith("MaskedLM") for name in config.architectures or ())
    if type(config) not in loader._model_mapping or only_encodes:
        raise StepError(
            f"{place} is a {config.model_type} model, which cannot write text. "
            "Name a sequence-to-sequence or a decoder-only language model."
        )
    # For a `.bin` on the Hub, transformers would ask a bot there to convert it.
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
    network, report = loader.from_pretrained(
        place,
        config=config,
        dtype=torch.float32,
        weights_only=True,
        trust_remote_code=False,
        ignore_mismatched_sizes=True,
        output_loading_info=True,
    )
    if missing := report["missing_keys"]:
        raise StepError(f"{place} is not a whole model: it lacks {min(missing)}")
    surplus = [key for key in report["unexpected_keys"] if ".block." in key]
    if unfit := [key for key, *_ in report["mismatched_keys"]] + surplus:
        raise StepError(f"{place}: the weight {min(unfit)} does not fit config.json")
    if not is_t5(network):
        # Its settings for sampling or summarising do not suit the tasks that it learns here.
        names = "bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id"
        tokens = {name: getattr(config, name, None) for name in names}
        network.generation_config = transformers.GenerationConfig(**tokens)  # type: ignore[no-untyped-call]
    elif network.generation_config.decoder_start_token_id is None:
        network.generation_config.decoder_start_token_id = config.decoder_start_token_id
    return network


def _load_config(place: str) -> Any:
    stored, _ = transformers.PretrainedConfig.get_config_dict(place)
    if "auto_map" in stored and stored.get("model_type") not in transformers.CONFIG_MAPPING:
        raise StepError(f"{place} needs code of its own to load, and we never run that")
    if "quantization_config" in stored:
        raise StepError(f"{place} is quantized, and cannot be trained. Name its original.")
    if stored.get("step_export"):
        raise StepError(
            f"{place} is an export, for transformers. Name the model that it was made from."
        )
    return transformers.AutoConfig.from_pretrained(place, trust_remote_code=False)
