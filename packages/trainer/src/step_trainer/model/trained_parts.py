"""Which of a model's weights training changes."""

import logging

import msgspec

from step_datagen import StepError
from step_trainer.backbones.adapters import add_adapters, is_adapter
from step_trainer.model.card import Adapters
from step_trainer.model.checksums import fingerprint_of
from step_trainer.model.lora_base import lasting_home
from step_trainer.model.model import Model

log = logging.getLogger(__name__)


def choose_trained(
    model: Model, embeddings: str, lora_rank: int | None = None, seed: int = 0
) -> None:
    """Train every weight or only adapters, and the token embeddings as `embeddings` says.

    A model that has adapters goes on with them.
    """
    adapters = model.card.adapters
    if adapters and lora_rank not in (None, adapters.rank):
        raise StepError(f"the model has LoRA of rank {adapters.rank}. Leave out --lora-rank.")
    if lora_rank and not adapters:
        if model.home is None:
            raise StepError("LoRA stores no weights of its base. Save the model first.")
        fingerprint = fingerprint_of(model.network)
        adapters = Adapters(lora_rank, lasting_home(model.home, fingerprint), fingerprint)
        add_adapters(model.network, lora_rank, seed)
    model.requires_grad_(True)
    frozen = model.card.kind == "step" if embeddings == "auto" else embeddings == "frozen"
    if adapters:
        log.info("training only LoRA's updates, of rank %d", adapters.rank)
        frozen = embeddings != "trained"
        for name, parameter in model.network.named_parameters():
            parameter.requires_grad_(is_adapter(name))
        adapters = msgspec.structs.replace(adapters, embeddings=adapters.embeddings or not frozen)
    model.card, model.home = msgspec.structs.replace(model.card, adapters=adapters), None
    model.backbone().token_embeddings.requires_grad_(not frozen)
