"""What `step-eval held-out` is asked, and what it leaves behind."""

from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from step_datagen.stored_json import read_versioned
from step_eval.heads.settings import Arithmetic
from step_eval.summary import Summary
from step_trainer.settings import Count, Device

VERSION = 1
RESULT_FILE = "held-out.json"

Condition = Literal["own", "other", "copy"]
"""The model with each instance's own rules, or with another's; and the source as the answer."""


class HeldOutSettings(Struct, frozen=True, kw_only=True):
    limit: Annotated[Count, Meta(description="test instances, evenly spread")] = 2000
    seed: Annotated[int, Meta(ge=0, description="decides whose rules an instance gets")] = 0
    precision: Arithmetic = "fp32"
    device: Device = "auto"


class Point(Struct, frozen=True):
    """The scores on the dev split at one step of pre-training."""

    step: int
    trained_instances: int
    seconds: float
    """Spent in training steps so far."""
    loss: float
    exact_match: float


class HeldOutResult(Struct, frozen=True, kw_only=True):
    version: int = VERSION
    model: str
    settings: dict[str, Any]
    instances: int
    sentences: int
    changed: int
    """The instances whose target differs from their source."""
    scores: dict[Condition, dict[str, Summary]]
    """`loss` in nats a token; `token_accuracy`, `exact_match`, `changed_exact_match` in percent."""
    curve: list[Point]
    """Empty unless the model is a finished training folder."""


def read_held_out(path: Path) -> HeldOutResult:
    return read_versioned(path, HeldOutResult, VERSION)
