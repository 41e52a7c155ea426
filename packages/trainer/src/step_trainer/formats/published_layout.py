"""The names and shapes in the paper's checkpoint, `namednil/STEP`."""

import re
from collections.abc import Container, Mapping, Sequence
from typing import Any

from step_datagen import StepError

NETWORK, PREFIX, EXAMPLES = "model.", "prefix_embedding", "prefix_init_tensor"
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


def is_published(config: Mapping[str, Any], families: Container[object]) -> bool:
    """Whether a config.json is that of a T5 within the authors' own class."""
    kind = config.get("model_type")
    named = re.search(
        "step", f"{kind} {config.get('architectures')} {config.get('auto_map')}", re.I
    )
    is_other_family = kind != "t5" and kind in families
    return "d_kv" in config and not is_other_family and bool(named or "prefix_length" in config)


def t5_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """The part of its config.json that is T5's."""
    return {"decoder_start_token_id": 0} | {n: v for n, v in config.items() if n not in _NOT_OF_T5}


def layout_error(
    place: str, shapes: Mapping[str, Sequence[int]], unfit: Sequence[str]
) -> StepError:
    """For a checkpoint with tensors of these shapes, of which the T5's `unfit` are wrong."""
    names = [
        f"{n} {list(shape)}" for n, shape in sorted(shapes.items()) if not n.startswith(NETWORK)
    ]
    listed = ", ".join(names[:12]) + f" and {len(names) - 12} more" * (len(names) > 12)
    return StepError(
        f"{place} does not have the published STEP checkpoint's layout: a T5 under `model.`, "
        f"{PREFIX} [1, length, width] and {EXAMPLES} [examples, length or more, width]. "
        f"It has {len(shapes) - len(names)} tensors under `model.`, and {listed or 'no others'}."
        + (f" What does not fit the T5 begins with model.{unfit[0]}." if unfit else "")
    )
