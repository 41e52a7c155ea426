"""Every stage of a model's training, by name and with its cost, also where step.json lacks some."""

import os
from pathlib import Path

from msgspec.structs import replace

from step_trainer.formats.checkpoint_folder import checkpoint_step, training_folder_of
from step_trainer.formats.model_card import ModelCard, Stage
from step_trainer.hub.names import BUNDLED, read_card
from step_trainer.run_log import STEPS_FILE, read_rows


def with_all_stages(card: ModelCard, location: str) -> ModelCard:
    """The card of the model in `location`, whose last stage is named after that folder."""
    card = _with_bundled_stages(card)
    folder = Path(os.path.abspath(location))
    run = training_folder_of(folder)
    if run and (step := checkpoint_step(folder)):
        # A run adds its stage to the card only when it ends.
        earlier = card.stages
        last = _unfinished_stage(card, run, step)
    elif card.stages and card.stages[-1].name is None:
        earlier = card.stages[:-1]
        last = replace(card.stages[-1], name=folder.name)
    else:
        return card
    if run:
        last = _with_cost(last, run / STEPS_FILE)
    return replace(card, stages=(*earlier, last))


def _with_bundled_stages(card: ModelCard) -> ModelCard:
    """Migrate a card that was made from a bundled model when those had no named stages.

    Such a card gives the first bundled model as its base. If it was made from a later one, it
    starts with that one's last stage.
    """
    is_current = bool(card.stages and card.stages[0].name)
    if card.base not in BUNDLED or is_current:
        return card
    for name, folder in BUNDLED.items():
        bundled = read_card(folder)
        if card.stages and bundled.stages and _is_same_run(card.stages[0], bundled.stages[-1]):
            return replace(card, base=name, stages=bundled.stages + card.stages[1:])
    bundled = read_card(BUNDLED[card.base])
    if card.origin != bundled.origin:  # A user's own model had that name.
        return card
    return replace(card, stages=bundled.stages + card.stages)


def _is_same_run(first: Stage, second: Stage) -> bool:
    return first.settings == second.settings and first.scores == second.scores


def _unfinished_stage(card: ModelCard, run: Path, step: int) -> Stage:
    name = f"{run.name} at step {step}"
    if card.finetuned:
        return Stage("finetune", "pairs", step, settings={}, name=name)
    return Stage("pretrain", f"{card.kind} instances", step, settings={}, name=name)


def _with_cost(stage: Stage, steps_log: Path) -> Stage:
    """The cost stays unknown unless the log has every step."""
    if not steps_log.is_file():
        return stage
    steps = set()
    instances = 0
    seconds = 0.0
    for row in read_rows(steps_log):
        if row["step"] <= stage.steps:
            steps.add(row["step"])
            instances += row["instances"]
            seconds += row["seconds"]
    if len(steps) < stage.steps:
        return stage
    return replace(stage, instances=instances, seconds=seconds)
