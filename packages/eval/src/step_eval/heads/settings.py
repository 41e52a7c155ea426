"""The settings of each analysis. Their flags and help follow from these structs."""

from typing import Annotated

from msgspec import Struct

from step_datagen.console import Count, flag
from step_trainer import Device, Epochs, FinetunePlan, LearningRate, Precision, PrefixLearningRate

Seed = Annotated[int, flag("decides the rules and the controls", ge=0)]
Draws = Annotated[int, flag("draws of each control", ge=0, le=1000)]
Arithmetic = Annotated[Precision, flag("bf16 is faster, but a result can then depend on its batch")]


class AnalysisSettings(Struct, frozen=True, kw_only=True):
    seed: Seed = 0
    precision: Arithmetic = "fp32"
    device: Device = "auto"


class SentenceSettings(AnalysisSettings, frozen=True, kw_only=True):
    min_words: Annotated[Count | None, flag("skip sentences with fewer words")] = None
    max_words: Annotated[Count | None, flag("skip sentences with more words")] = None


class FindSettings(SentenceSettings, frozen=True, kw_only=True):
    """What counts as a look-up head, and on how many instances."""

    limit: Annotated[Count, flag("instances")] = 1000
    focus: Annotated[
        float,
        flag("a case has at least this much attention on one position", gt=0, le=1),
    ] = 0.5
    share: Annotated[
        float,
        flag("in more than this share of cases, it is the token's rule", ge=0, lt=1),
    ] = 0.7
    min_cases: Annotated[Count, flag("fewest cases behind a look-up head")] = 20


class MaskSettings(SentenceSettings, frozen=True, kw_only=True):
    """The instances and the controls of `mask_heads`."""

    limit: Annotated[Count, flag("instances, and again for each relation")] = 1000
    control_draws: Draws = 20
    relation: Annotated[
        tuple[str, ...],
        flag("test only this relation; repeat it for more (default: all with heads)", "REL"),
    ] = ()


class SyntheticSettings(SentenceSettings, frozen=True, kw_only=True):
    """How `synthetic_tasks` draws its tasks, and fine-tunes on them."""

    tasks: Annotated[int, flag("tasks to draw", ge=1, le=1000)] = 10
    rule_count: Annotated[int, flag("a task's rules, and its prefix", ge=1, le=20)] = 5
    frequent: Annotated[Count, flag("draw the rules for this many most frequent relations")] = 15
    limit: Annotated[int, flag("sentences; a fifth is for testing", ge=2)] = 5000
    epochs: Epochs = 10
    learning_rate: LearningRate = FinetunePlan().learning_rate
    prefix_learning_rate: PrefixLearningRate = FinetunePlan().prefix_learning_rate
    control_draws: Draws = 50


class RealTaskSettings(AnalysisSettings, frozen=True, kw_only=True):
    """The examples and the controls of `mask_real_tasks`."""

    limit: Annotated[Count | None, flag("test examples a run (default: all)")] = None
    control_draws: Draws = 20
    decode: Annotated[
        bool, flag("also decode, for the task's own metrics such as BLEU; slower")
    ] = False
