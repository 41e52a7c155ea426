"""What fine-tuning takes for the settings that are not given. See docs/reference/finetune.md."""

import math
from collections.abc import Mapping
from typing import Any

from msgspec.structs import asdict

from step_datagen import StepError
from step_datagen.console import convert, flag_of
from step_trainer.formats.model_card import ModelCard
from step_trainer.settings import FinetunePlan, FinetuneSettings

EVALUATIONS = 10
"""How often the fast recipe scores the dev set."""
PATIENCE = 4
"""It stops after so many scores without a gain."""

Values = dict[str, float]

_FAST = {
    "optimizer": "scaled-adam",
    "warmup_steps": 10,
    "decay_share": 0.6,
    "embeddings": "frozen",
    "tag_weight": 4.0,
}

_MANY_PAIRS = 100
_FOR_MANY_PAIRS: Values = {"learning_rate": 3e-3, "prefix_learning_rate": 0.05, "blend": 0.75}
_EPOCHS_FOR_EDITS = 15
_EPOCHS_FOR_NEW_TOKENS = 26

# A model that was pre-trained from t5-base takes these, whatever its targets are like.
_T5_BASE_FINGERPRINT = "44d217a8e9003dee"
_FOR_T5_BASE: Values = {"learning_rate": 1.5e-3, "prefix_learning_rate": 0.5, "epochs": 22}

# From few pairs, a STEP model learns best through its prefix, with its weights nearly at rest.
_FEW_PAIRS = 30
_FOR_FEW_PAIRS: Values = {
    "learning_rate": 1.5e-4,
    "prefix_learning_rate": 4.0,
    "blend": 1.0,
    "epochs": 80,
}

# A rate outside these is more likely meant for the paper's optimizer.
_FAST_RATES = {"learning_rate": (5e-4, 3e-2), "prefix_learning_rate": (0.0, 5.0)}


def plan_finetuning(
    settings: FinetuneSettings | FinetunePlan,
    pairs: int,
    *,
    many_new_words: bool = False,
    card: ModelCard | None = None,
    earlier: Mapping[str, Any] | None = None,
) -> FinetunePlan:
    """Every setting for so many training pairs, and the model of `card` or else the default one.

    `many_new_words` says that much of the targets is not in their sources. `earlier` has the stored
    settings of a run that has begun, which keeps its recipe.
    """
    card = card or ModelCard(kind="step")
    given = {name: value for name, value in asdict(settings).items() if value is not None}
    if _choose_recipe(given, card, earlier) == "paper":
        return convert(given | {"recipe": "paper"}, FinetunePlan)

    epochs = _EPOCHS_FOR_NEW_TOKENS if many_new_words else _EPOCHS_FOR_EDITS
    for_many = _FOR_MANY_PAIRS | {"epochs": epochs}
    at_full_rates = _with_epochs_for(for_many, pairs)
    if card.origin and card.origin.fingerprint == _T5_BASE_FINGERPRINT:
        for_many |= _FOR_T5_BASE
    values = _with_epochs_for(for_many, pairs)
    if card.kind == "step" and given.get("prefix_length") != 0 and pairs < _MANY_PAIRS:
        values = _towards_few_pairs(for_many, pairs)
    if "recipe" not in given and not earlier:
        _require_fast_rates(given, values)
    plan = _fast_plan(values, given)
    # Release 0.3.0 took the full rates for any number of pairs, and its runs must resume.
    if (
        earlier
        and not _agrees(plan, earlier)
        and _agrees(_fast_plan(at_full_rates, given), earlier)
    ):
        return _fast_plan(at_full_rates, given)
    return plan


def _choose_recipe(
    given: Mapping[str, Any], card: ModelCard, earlier: Mapping[str, Any] | None
) -> str:
    if "recipe" in given:
        return str(given["recipe"])
    if earlier:
        return str(earlier.get("recipe", "paper"))
    # LoRA learns far less by the fast recipe.
    return "paper" if card.adapters or "lora_rank" in given else "fast"


def _with_epochs_for(for_many: Values, pairs: int) -> Values:
    """Eight times the pairs take half the epochs."""
    return for_many | {"epochs": for_many["epochs"] * (_MANY_PAIRS / pairs) ** (1 / 3)}


def _towards_few_pairs(for_many: Values, pairs: int) -> Values:
    """Each halving of the pairs goes the same part of the way, until there are only few."""
    share = min(1.0, math.log(_MANY_PAIRS / pairs) / math.log(_MANY_PAIRS / _FEW_PAIRS))
    between = {}
    for name in "learning_rate", "epochs":
        between[name] = for_many[name] * (_FOR_FEW_PAIRS[name] / for_many[name]) ** share
    # In equal steps, not by equal factors: the prefix must take over as the weights slow down.
    for name in "prefix_learning_rate", "blend":
        between[name] = for_many[name] + (_FOR_FEW_PAIRS[name] - for_many[name]) * share
    # Rounded, so that people can read them and every machine stores the same.
    return {name: float(f"{value:.2g}") for name, value in between.items()}


def _fast_plan(values: Values, given: Mapping[str, Any]) -> FinetunePlan:
    usual = _FAST | values | {"recipe": "fast", "epochs": math.ceil(values["epochs"])}
    if given.get("optimizer", _FAST["optimizer"]) != _FAST["optimizer"]:
        # A rate means nothing without its optimizer.
        del usual["learning_rate"], usual["prefix_learning_rate"]
    return convert(usual | dict(given), FinetunePlan)


def _agrees(plan: FinetunePlan, earlier: Mapping[str, Any]) -> bool:
    return all(earlier.get(name) == getattr(plan, name) for name in _FOR_MANY_PAIRS)


def _require_fast_rates(given: Mapping[str, Any], values: Values) -> None:
    """Refuse to guess which recipe a foreign rate or optimizer is meant for."""
    cure = "Add --recipe paper, or --recipe fast to change only this value."
    if given.get("optimizer", _FAST["optimizer"]) != _FAST["optimizer"]:
        raise StepError(
            f"--optimizer {given['optimizer']} needs other rates than the recipe's "
            f"{_FAST['optimizer']}. {cure}"
        )
    for name, (lowest, highest) in _FAST_RATES.items():
        rate = given.get(name, values[name])
        if rate != values[name] and not lowest <= rate <= highest:
            raise StepError(
                f"{flag_of(name)} {rate:g} may be meant for the paper's optimizer: the fast "
                f"recipe takes {values[name]:g} here. {cure}"
            )
