"""The layout of the paper's checkpoint, `namednil/STEP`. Its tensors are read, never its code."""

import re
from collections.abc import Mapping
from typing import Any

import torch
import transformers
from torch import Tensor

from step_datagen import StepError

_NETWORK, _PREFIX, _EXAMPLES = "model.", "prefix_embedding", "prefix_init_tensor"
_NOT_OF_T5 = (
    "model_type",
    "architectures",
    "auto_map",
    "_name_or_path",
    "prefix_length",
    "num_examples",
    "random_selection",
    "prefix_max_init_length",
    "num_precomputed_examples",
)
_TIED = (
    "shared.weight",
    "lm_head.weight",
    "encoder.embed_tokens.weight",
    "decoder.embed_tokens.weight",
)


def is_published(config: Mapping[str, Any]) -> bool:
    """Whether a config.json is that of a T5 within the authors' own class."""
    kind = config.get("model_type")
    named = re.search(
        "step", f"{kind} {config.get('architectures')} {config.get('auto_map')}", re.I
    )
    is_other_family = kind != "t5" and kind in transformers.CONFIG_MAPPING
    return "d_kv" in config and not is_other_family and bool(named or "prefix_length" in config)


def from_published(
    place: str, config: Mapping[str, Any], tensors: Mapping[str, Tensor]
) -> tuple[Any, Tensor]:
    """The T5, and the prefix from which fine-tuning starts."""
    settings: dict[str, Any] = {"decoder_start_token_id": 0}
    settings |= {name: value for name, value in config.items() if name not in _NOT_OF_T5}
    make: Any = transformers.T5ForConditionalGeneration
    network = make(transformers.T5Config(**settings)).float()
    weights = {n.removeprefix(_NETWORK): t for n, t in tensors.items() if n.startswith(_NETWORK)}
    others = {name: tensor for name, tensor in tensors.items() if not name.startswith(_NETWORK)}
    # safetensors keeps only one name of the tied embeddings.
    tied = [weights[name] for name in _TIED if name in weights]
    weights |= dict.fromkeys(_TIED, tied[0]) if tied else {}
    expected = {name: tensor.shape for name, tensor in network.state_dict().items()}
    found = {name: tensor.shape for name, tensor in weights.items()}
    unfit = sorted(n for n in expected.keys() | found if expected.get(n) != found.get(n))
    unfit += [] if all(torch.equal(tied[0], other) for other in tied) else ["lm_head.weight"]
    prefix = _prefix(others, network.config.d_model)
    if unfit or prefix is None:
        names = [f"{name} {list(tensor.shape)}" for name, tensor in sorted(others.items())]
        listed = ", ".join(names[:12]) + f" and {len(names) - 12} more" * (len(names) > 12)
        raise StepError(
            f"{place} does not have the published STEP checkpoint's layout: a T5 under `model.`, "
            f"{_PREFIX} [1, length, width] and {_EXAMPLES} [examples, length or more, width]. "
            f"It has {len(tensors) - len(others)} tensors under `model.`, and "
            f"{listed or 'no others'}."
            + (f" What does not fit the T5 begins with model.{unfit[0]}." if unfit else "")
        )
    network.load_state_dict(weights)
    return network, prefix


def _prefix(tensors: Mapping[str, Tensor], width: int) -> Tensor | None:
    if tensors.keys() != {_PREFIX, _EXAMPLES}:
        return None
    tuned, examples = tensors[_PREFIX].float(), tensors[_EXAMPLES].float()
    if tuned.dim() != 3 or examples.dim() != 3 or tuned.shape[::2] != (1, width):
        return None
    examples = examples[:, : tuned.shape[1]]
    if examples.shape[1:] != tuned.shape[1:]:
        return None
    # It is NaN until fine-tuning has started it.
    return examples.mean(0) if tuned.isnan().all() else tuned[0]
