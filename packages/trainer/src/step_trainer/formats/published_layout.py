"""The names and shapes in the paper's checkpoint, `namednil/STEP`."""

from collections.abc import Container, Mapping, Sequence
from typing import Any

from step_datagen import StepError

NETWORK = "model."
PREFIX = "prefix_embedding"
EXAMPLES = "prefix_init_tensor"

_MOST_LISTED = 12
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
    family = config.get("model_type")
    if "d_kv" not in config or (family != "t5" and family in families):
        return False
    class_names = f"{family} {config.get('architectures')} {config.get('auto_map')}"
    return "step" in class_names.lower() or "prefix_length" in config


def t5_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """The part of its config.json that is T5's."""
    settings = {name: value for name, value in config.items() if name not in _NOT_OF_T5}
    return {"decoder_start_token_id": 0} | settings


def layout_error(
    location: str, shapes: Mapping[str, Sequence[int]], unfit: Sequence[str]
) -> StepError:
    """For a checkpoint with tensors of these shapes, of which the T5's `unfit` are wrong."""
    others = [name for name in sorted(shapes) if not name.startswith(NETWORK)]
    listed = ", ".join(f"{name} {list(shapes[name])}" for name in others[:_MOST_LISTED])
    if len(others) > _MOST_LISTED:
        listed += f" and {len(others) - _MOST_LISTED} more"
    message = (
        f"{location} does not have the published STEP checkpoint's layout: a T5 under `model.`, "
        f"{PREFIX} [1, length, width] and {EXAMPLES} [examples, length or more, width]. "
        f"It has {len(shapes) - len(others)} tensors under `model.`, and {listed or 'no others'}."
    )
    if unfit:
        message += f" What does not fit the T5 begins with model.{unfit[0]}."
    return StepError(message)
