"""The settings of each analysis. Their flags and help follow from these structs."""

from typing import Annotated

from msgspec import Meta, Struct

from step_datagen.console.setting_types import Count, Device, NonNegative, Precision

Seed = Annotated[int, Meta(ge=0, description="decides the rules and the controls")]
Draws = Annotated[int, Meta(ge=0, le=1000, description="draws of each control")]
Arithmetic = Annotated[
    Precision, Meta(description="bf16 is faster, but a result can then depend on its batch")
]


class Settings(Struct, frozen=True, kw_only=True):
    seed: Seed = 0
    precision: Arithmetic = "fp32"
    device: Device = "auto"


class SentenceSettings(Settings, frozen=True, kw_only=True):
    min_words: Annotated[Count | None, Meta(description="skip sentences with fewer words")] = None
    max_words: Annotated[Count | None, Meta(description="skip sentences with more words")] = None


class FindSettings(SentenceSettings, frozen=True, kw_only=True):
    limit: Annotated[Count, Meta(description="instances")] = 1000
    focus: Annotated[
        float,
        Meta(gt=0, le=1, description="a case has at least this much attention on one position"),
    ] = 0.5
    share: Annotated[
        float,
        Meta(ge=0, lt=1, description="in more than this share of cases, it is the token's rule"),
    ] = 0.7
    min_cases: Annotated[Count, Meta(description="fewest cases behind a look-up head")] = 20


class MaskSettings(SentenceSettings, frozen=True, kw_only=True):
    limit: Annotated[Count, Meta(description="instances, and again for each relation")] = 1000
    control_draws: Draws = 20
    relation: Annotated[
        tuple[str, ...],
        Meta(
            description="test only this relation; repeat it for more (default: all with heads)",
            extra={"metavar": "REL"},
        ),
    ] = ()


class SyntheticSettings(SentenceSettings, frozen=True, kw_only=True):
    tasks: Annotated[int, Meta(ge=1, le=1000, description="tasks to draw")] = 10
    rule_count: Annotated[int, Meta(ge=1, le=20, description="a task's rules, and its prefix")] = 5
    frequent: Annotated[
        Count, Meta(description="draw the rules for this many most frequent relations")
    ] = 15
    limit: Annotated[int, Meta(ge=2, description="sentences; a fifth is for testing")] = 5000
    epochs: Annotated[Count, Meta(description="epochs of fine-tuning")] = 10
    learning_rate: Annotated[NonNegative, Meta(description="the model's rate")] = 1e-4
    prefix_learning_rate: Annotated[NonNegative, Meta(description="the prefix's rate")] = 10.0
    control_draws: Draws = 50


class RealTaskSettings(Settings, frozen=True, kw_only=True):
    limit: Annotated[Count | None, Meta(description="test examples a run (default: all)")] = None
    control_draws: Draws = 20
    decode: Annotated[
        bool, Meta(description="also decode, for the task's own metrics such as BLEU; slower")
    ] = False
