"""A transformers model by its name or folder, if it is one that we can run."""

import os
from typing import Any

import safetensors.torch
import torch
import transformers
from torch import Tensor
from transformers.utils.hub import cached_file

from step_datagen import StepError
from step_trainer.formats.model_card import Origin
from step_trainer.formats.model_folder import (
    loading_failure,
    refuse_step_model_on_hub,
    require_usable_config,
    share_token_ids,
)
from step_trainer.formats.published_layout import is_published
from step_trainer.formats.saving import no_progress_bars
from step_trainer.formats.tokenizer_files import find_files
from step_trainer.hardware import is_out_of_memory
from step_trainer.hub import published
from step_trainer.hub.names import BUNDLED
from step_trainer.model import fingerprint_of
from step_trainer.t5.packed import is_t5


def open_network(location: str) -> tuple[Any, Tensor | None]:
    """The network, and a prefix if it is the published checkpoint."""
    try:
        with no_progress_bars():
            config, _ = transformers.PretrainedConfig.get_config_dict(location)
            if is_published(config, transformers.CONFIG_MAPPING):
                return published.from_published(location, config, _read_weights(location))
            require_usable_config(location, config, transformers.CONFIG_MAPPING)
            network = _load_fitting_network(location)
    except StepError:
        raise
    except Exception as error:  # transformers, the Hub and torch's loader share no base class.
        raise loading_failure(location, error, BUNDLED, is_out_of_memory(error)) from None
    refuse_step_model_on_hub(location)
    return network, None


def _load_fitting_network(location: str) -> Any:
    """The transformers model of a name or folder, once its weights are known to fit its config."""
    config = transformers.AutoConfig.from_pretrained(location, trust_remote_code=False)
    tokens = share_token_ids(config)
    loader: Any = transformers.AutoModelForCausalLM
    if config.is_encoder_decoder:
        loader = transformers.AutoModelForSeq2SeqLM
    only_encodes = any(name.endswith("MaskedLM") for name in config.architectures or ())
    if type(config) not in loader._model_mapping or only_encodes:
        raise StepError(
            f"{location} is a {config.model_type} model, which cannot write text. "
            "Name a sequence-to-sequence or a decoder-only language model."
        )
    # For a `.bin` on the Hub, transformers would ask a bot there to convert it.
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
    network, report = loader.from_pretrained(
        location,
        config=config,
        dtype=torch.float32,
        weights_only=True,
        trust_remote_code=False,
        ignore_mismatched_sizes=True,
        output_loading_info=True,
    )
    if missing := report["missing_keys"]:
        raise StepError(f"{location} is not a whole model: it lacks {min(missing)}")
    surplus = [key for key in report["unexpected_keys"] if ".block." in key]
    misshapen = [key for key, *_ in report["mismatched_keys"]]
    if unfit := misshapen + surplus:
        raise StepError(f"{location}: the weight {min(unfit)} does not fit config.json")
    if not is_t5(network):
        # Its settings for sampling or summarising do not suit the tasks that it learns here.
        network.generation_config = transformers.GenerationConfig(**tokens)  # type: ignore[no-untyped-call]
    elif network.generation_config.decoder_start_token_id is None:
        network.generation_config.decoder_start_token_id = config.decoder_start_token_id
    return network


@torch.no_grad()
def blend_network(network: Any, origin: Origin | None, share: float) -> None:
    """With a `share` of 0 the network becomes its origin. A refusal leaves it as it was."""
    if origin is None:
        raise StepError("the model does not record what it was pre-trained from")
    try:
        base, _ = open_network(origin.name)
    except StepError as error:
        raise StepError(f"cannot load {origin.name}, which it was pre-trained from") from error
    if fingerprint_of(base) != origin.fingerprint:
        raise StepError(f"{origin.name} has changed since the model was pre-trained from it")
    for name, start in base.named_parameters():
        weight = network.get_parameter(name)
        weight.data = torch.lerp(start.to(weight.device), weight, share)


def _read_weights(location: str) -> dict[str, Tensor]:
    if found := find_files(location, "model.safetensors"):
        return safetensors.torch.load_file(found["model.safetensors"])
    return dict(
        torch.load(str(cached_file(location, "pytorch_model.bin")), "cpu", weights_only=True)
    )
