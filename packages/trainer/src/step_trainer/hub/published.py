"""The layout of the paper's checkpoint, `namednil/STEP`. Its tensors are read, never its code."""

from collections.abc import Mapping
from typing import Any

import torch
import transformers
from torch import Tensor

from step_trainer.formats.published_layout import (
    EXAMPLES,
    NETWORK,
    PREFIX,
    layout_error,
    t5_settings,
)

_TIED = (
    "shared.weight",
    "lm_head.weight",
    "encoder.embed_tokens.weight",
    "decoder.embed_tokens.weight",
)


def from_published(
    location: str, config: Mapping[str, Any], tensors: Mapping[str, Tensor]
) -> tuple[Any, Tensor]:
    """The T5, and the prefix from which fine-tuning starts."""
    t5_class: Any = transformers.T5ForConditionalGeneration
    network = t5_class(transformers.T5Config(**t5_settings(config))).float()
    weights = {}
    others = {}
    for name, tensor in tensors.items():
        if name.startswith(NETWORK):
            weights[name.removeprefix(NETWORK)] = tensor
        else:
            others[name] = tensor
    # safetensors keeps only one name of the tied embeddings.
    tied = [weights[name] for name in _TIED if name in weights]
    if tied:
        weights |= dict.fromkeys(_TIED, tied[0])
    expected = {name: tensor.shape for name, tensor in network.state_dict().items()}
    found = {name: tensor.shape for name, tensor in weights.items()}
    unfit = [name for name in sorted(expected | found) if expected.get(name) != found.get(name)]
    if not all(torch.equal(tied[0], other) for other in tied):
        unfit.append("lm_head.weight")
    prefix = _prefix(others, network.config.d_model)
    if unfit or prefix is None:
        raise layout_error(location, {name: t.shape for name, t in tensors.items()}, unfit)
    network.load_state_dict(weights)
    return network, prefix


def _prefix(tensors: Mapping[str, Tensor], width: int) -> Tensor | None:
    if tensors.keys() != {PREFIX, EXAMPLES}:
        return None
    tuned = tensors[PREFIX].float()
    examples = tensors[EXAMPLES].float()
    if tuned.dim() != 3 or examples.dim() != 3:
        return None
    length = tuned.shape[1]
    examples = examples[:, :length]
    if tuned.shape != (1, length, width) or examples.shape[1:] != (length, width):
        return None
    # It is NaN until fine-tuning has started it.
    return examples.mean(0) if tuned.isnan().all() else tuned[0]
