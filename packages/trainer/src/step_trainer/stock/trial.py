"""A trial of a stock model before it is trained, since transformers has hundreds of families."""

import torch
from torch import Tensor

from step_datagen import StepError
from step_trainer.backbone import Backbone, Setup
from step_trainer.data.examples import EncodedExample
from step_trainer.data.micro_batches import collate
from step_trainer.hardware import is_out_of_memory
from step_trainer.stock.backbones import stock_backbone

_PREFIX = [11, 12]
"""The tokens whose embeddings stand in for a tuned prefix."""
_TOLERANCE = 2e-3


@torch.no_grad()
def require_trainable(setup: Setup, name: str) -> None:
    """Refuse a network on which our padded batches give other logits than it gives by itself."""
    try:
        reason = _fault(setup)
    except Exception as error:  # Anything can go wrong in a family that we have not seen.
        if is_out_of_memory(error):
            raise
        reason = f"it fails on a small batch ({type(error).__name__}: {str(error)[:200]})"
    if reason:
        raise StepError(f"{name} cannot be trained: {reason}. Choose another model.")


def _fault(setup: Setup) -> str | None:
    network = setup.network
    end = setup.eos_id
    rows = network.get_input_embeddings().weight[_PREFIX]
    backbone = stock_backbone(setup._replace(prefix_vectors=lambda _: rows.repeat(2, 1)))
    short = EncodedExample((), [5, 6, end], [7, 8, end])
    long = EncodedExample((), [9, 8, 7, 6, 5, 9, end], [5, 6, 7, 8, 9, end])
    micro = collate([short, long], len(_PREFIX)).to(network.device)
    expected = _alone(setup, backbone, short)

    def agrees(found: Tensor) -> bool:
        return bool((found - expected).abs().max() <= _TOLERANCE * expected.abs().max())

    if not agrees(torch.cat(list(backbone.logits(micro)))[: len(expected)]):
        return "its output depends on later tokens or on padding, or it takes no prefix"
    decoder = backbone.decoder(micro, 1, len(expected))
    tokens = [decoder.start]
    tokens += [torch.full_like(decoder.start, token) for token in short.target_ids[:-1]]
    if not agrees(torch.stack([decoder.step(token)[0] for token in tokens])):
        return "in a batch, it decodes otherwise than it is trained"
    return None


def _alone(setup: Setup, backbone: Backbone, example: EncodedExample) -> Tensor:
    """The target's logits from transformers itself, with tokens in the place of the prefix."""
    network = setup.network
    start = [] if backbone.frame.start is None else [backbone.frame.start]
    source = [*start, *_PREFIX, *example.source_ids[:-1], backbone.frame.end]
    target = list(example.target_ids[:-1])
    if network.config.is_encoder_decoder:
        decoder_ids = [network.config.decoder_start_token_id, *start, *target]
        inputs = {"input_ids": source, "decoder_input_ids": decoder_ids}
    else:
        inputs = {"input_ids": source + target}
    tensors = {name: torch.tensor([ids], device=network.device) for name, ids in inputs.items()}
    logits: Tensor = network.eval()(**tensors).logits[0, -len(example.target_ids) :]
    return logits
