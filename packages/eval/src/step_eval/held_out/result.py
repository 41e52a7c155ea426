"""What `step-eval held-out` is asked, and what it leaves behind."""

from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Struct

from step_datagen.console import Count, flag
from step_datagen.storage import read_versioned
from step_eval.heads.settings import AnalysisSettings
from step_eval.metrics.statistics import Summary
from step_eval.runs.records import StageCost

VERSION = 1
RESULT_FILE = "held-out.json"

Condition = Literal["own", "other", "copy"]
"""The model with each instance's own rules, or with another's; and the source as the answer."""


class HeldOutSettings(AnalysisSettings, frozen=True, kw_only=True):
    """How many instances `measure_held_out` scores, and where."""

    limit: Annotated[Count, flag("test instances, evenly spread")] = 2000


class Point(Struct, frozen=True):
    """The scores on the dev split at one step of pre-training."""

    step: int
    trained_instances: int
    seconds: float
    """Spent in training steps so far."""
    loss: float
    exact_match: float


class RuleScores(Struct, frozen=True):
    """The model's scores on the instances whose rules name one operation, or one relation."""

    instances: int
    scores: dict[str, Summary]
    others: dict[str, Summary]
    """Its scores on all the other instances, if there are any."""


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
    """Empty unless the model is a finished training folder, as is `pretraining`."""
    pretraining: dict[str, Any] = {}
    """The settings that decided it."""
    by_operation: dict[str, RuleScores] = {}
    by_relation: dict[str, RuleScores] = {}
    stages: tuple[StageCost, ...] = ()
    """All that the model has been through. `curve` is of the last. Early results have none."""


def read_held_out(path: Path) -> HeldOutResult:
    return read_versioned(path, HeldOutResult, VERSION)
