"""An export's weights: the prefix as tokens that are never written, and states that suit int8."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from step_trainer.t5.packed import is_t5

_NEVER = -1e4  # As a logit. Half precision still holds it.


def append_prefix(network: Any, vectors: Tensor) -> list[int]:
    """Add the vectors to the token embeddings, and return their ids.

    They do not take T5's spare rows, since those have a small share in every softmax.
    """
    head = network.get_output_embeddings()
    first = network.get_input_embeddings().num_embeddings
    biases = getattr(head, "bias", None), getattr(network, "final_logits_bias", None)
    for bias in biases:
        if bias is not None:
            bias.data = functional.pad(bias, (0, len(vectors)), value=_NEVER)
    if all(bias is None for bias in biases):
        _untie(network)
    tables = [m for m in network.modules() if getattr(m, "num_embeddings", None) == first]
    for table in tables:
        table.num_embeddings += len(vectors)
    # In place, since `resize_token_embeddings` would tie an output layer that has its own weights.
    for weight in {table.weight for table in tables}:
        weight.data = functional.pad(weight, (0, 0, 0, len(vectors)))
    network.get_input_embeddings().weight.data[first:] = vectors
    if len(head.weight) == first:
        # The mean row has the mean logit, which is never the highest. A logit of 0 can be.
        head.weight.data = torch.cat([head.weight, head.weight.mean(0).expand(len(vectors), -1)])
    for config in _configs(network):
        if getattr(config, "vocab_size", None) == first:
            config.vocab_size += len(vectors)
    return list(range(first, first + len(vectors)))


def spread_outliers(t5: Any) -> None:
    """Rotate the hidden states, as QuaRot does (Ashkboos et al., 2024). No probability changes.

    A few of T5's channels are 100 times the others, which int8 would round away. An RMS norm
    without gains is the same in any basis, so the layers that read it take its gains over.
    """
    _untie(t5)
    t5.lm_head.weight -= t5.lm_head.weight.mean(0)  # All logits shift alike.
    width = t5.config.d_model
    rotation = torch.linalg.qr(torch.randn(width, width, generator=torch.Generator())).Q
    norm_before = {t5.lm_head: t5.decoder.final_layer_norm}
    layers = [layer for block in [*t5.encoder.block, *t5.decoder.block] for layer in block.layer]
    for layer in layers:
        for name, module in layer.named_modules():
            if name.endswith((".o", ".wo")):
                module.weight.data = rotation.T @ module.weight
            elif name in ("EncDecAttention.k", "EncDecAttention.v"):
                norm_before[module] = t5.encoder.final_layer_norm
            elif isinstance(module, nn.Linear):
                norm_before[module] = layer.layer_norm
    for linear, norm in norm_before.items():
        linear.weight.data = (linear.weight * norm.weight) @ rotation
    for norm in norm_before.values():
        norm.weight.fill_(1)
    for table in {t5.shared.weight, t5.encoder.embed_tokens.weight, t5.decoder.embed_tokens.weight}:
        table.data = table @ rotation


def _untie(network: Any) -> None:
    """Give the output layer weights of its own, or it would favour the long prefix vectors."""
    head = network.get_output_embeddings()
    scale = 1.0
    # Only a tied T5 scales what its output layer gets, so the weights take that over.
    if getattr(network.config, "scale_decoder_outputs", False):
        network.config.scale_decoder_outputs = False
        scale = network.config.d_model**-0.5
    head.weight = nn.Parameter(head.weight * scale)
    # In other encoder-decoders, this setting also ties the encoder's embeddings to the decoder's.
    if is_t5(network) or not network.config.is_encoder_decoder:
        for config in _configs(network):
            config.tie_word_embeddings = False


def _configs(network: Any) -> list[Any]:
    """The network's config, and those that are nested in it."""
    nested = [getattr(network.config, name) for name in network.config.sub_configs]
    return [network.config, *filter(None, nested)]
