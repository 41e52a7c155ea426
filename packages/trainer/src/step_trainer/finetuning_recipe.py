"""What fine-tuning takes for the settings that are not given. docs/recipe.md has the reasons."""

import math

from msgspec.structs import asdict

from step_datagen.console import convert
from step_trainer.formats.model_card import ModelCard
from step_trainer.settings import FinetunePlan, FinetuneSettings

EVALUATIONS, PATIENCE = 10, 4
"""The fast recipe scores the dev set so often, and stops after so many scores without a gain."""

_EPOCHS_FOR_100_PAIRS, _EPOCHS_TO_ADD_MUCH = 15, 26
_FAST = {
    "optimizer": "scaled-adam",
    "learning_rate": 3e-3,
    "prefix_learning_rate": 0.05,
    "warmup_steps": 10,
    "decay_share": 0.6,
    "embeddings": "frozen",
    "blend": 0.75,
    "tag_weight": 4.0,
}
_IMPLYING_PAPER = {"optimizer", "learning_rate", "prefix_learning_rate", "lora_rank"}
_FEW_PAIRS = 50


def usual_recipe(card: ModelCard, pairs: int) -> str:
    """From few pairs, a STEP model learns best through its prefix, as by the paper's recipe."""
    return "paper" if card.adapters or (card.kind == "step" and pairs < _FEW_PAIRS) else "fast"


def plan_finetuning(
    settings: FinetuneSettings | FinetunePlan,
    pairs: int,
    recipe: str = "fast",
    adds_much: bool = False,
) -> FinetunePlan:
    """Every setting for so many training pairs. `recipe` is for `settings` that name none.

    A rate that suits one optimizer is useless for another, so one that is given without a recipe
    is taken as the paper's. So is LoRA, which learns far less by the fast recipe.
    """
    given = {name: value for name, value in asdict(settings).items() if value is not None}
    recipe = given.get("recipe", "paper" if given.keys() & _IMPLYING_PAPER else recipe)
    usual: dict[str, object] = {"recipe": recipe}
    if recipe == "fast":
        epochs = _EPOCHS_TO_ADD_MUCH if adds_much else _EPOCHS_FOR_100_PAIRS
        usual |= _FAST | {"epochs": math.ceil(epochs * (100 / pairs) ** (1 / 3))}
        if given.get("optimizer", "scaled-adam") != "scaled-adam":
            del usual["learning_rate"], usual["prefix_learning_rate"]
    return convert(usual | given, FinetunePlan)
