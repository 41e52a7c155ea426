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
    place: str, config: Mapping[str, Any], tensors: Mapping[str, Tensor]
) -> tuple[Any, Tensor]:
    """The T5, and the prefix from which fine-tuning starts."""
    make: Any = transformers.T5ForConditionalGeneration
    network = make(transformers.T5Config(**t5_settings(config))).float()
    weights = {n.removeprefix(NETWORK): t for n, t in tensors.items() if n.startswith(NETWORK)}
    others = {name: tensor for name, tensor in tensors.items() if not name.startswith(NETWORK)}
    # safetensors keeps only one name of the tied embeddings.
    tied = [weights[name] for name in _TIED if name in weights]
    weights |= dict.fromkeys(_TIED, tied[0]) if tied else {}
    expected = {name: tensor.shape for name, tensor in network.state_dict().items()}
    found = {name: tensor.shape for name, tensor in weights.items()}
    unfit = sorted(n for n in expected.keys() | found if expected.get(n) != found.get(n))
    unfit += [] if all(torch.equal(tied[0], other) for other in tied) else ["lm_head.weight"]
    prefix = _prefix(others, network.config.d_model)
    if unfit or prefix is None:
        raise layout_error(place, {name: t.shape for name, t in tensors.items()}, unfit)
    network.load_state_dict(weights)
    return network, prefix


def _prefix(tensors: Mapping[str, Tensor], width: int) -> Tensor | None:
    if tensors.keys() != {PREFIX, EXAMPLES}:
        return None
    tuned, examples = tensors[PREFIX].float(), tensors[EXAMPLES].float()
    if tuned.dim() != 3 or examples.dim() != 3 or tuned.shape[::2] != (1, width):
        return None
    examples = examples[:, : tuned.shape[1]]
    if examples.shape[1:] != tuned.shape[1:]:
        return None
    # It is NaN until fine-tuning has started it.
    return examples.mean(0) if tuned.isnan().all() else tuned[0]
