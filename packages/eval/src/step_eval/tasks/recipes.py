"""A task's protocol under the recipe of fine-tuning that applies to it."""

import dataclasses
from collections.abc import Sequence

from msgspec.structs import asdict, replace

from step_eval.tasks.catalog import Task
from step_eval.tasks.protocol import Protocol, ProtocolChanges
from step_eval.tasks.splits import Example
from step_trainer import (
    FinetunePlan,
    FinetuneSettings,
    ModelCard,
    adds_much,
    plan_finetuning,
    usual_recipe,
)

# The paper's 80 epochs are for 100 pairs. More pairs get as many steps, down to this many epochs.
_PAIRS_IN_ALL, _FEWEST_EPOCHS = 8000, 10


def with_recipe(
    task: Task,
    card: ModelCard,
    changes: ProtocolChanges,
    train: Sequence[Example],
    earlier_recipe: str | None,
) -> tuple[Task, Protocol]:
    """The task with its own protocol, and the protocol that the model of `card` runs under.

    A user's files take the recipe of `finetune`, unless `changes` or their earlier runs name
    another.
    """
    protocol, rows = task.protocol_for(card.kind), len(train)
    tested = rows // changes.folds if changes.folds else 0
    pairs = changes.applied_to(protocol).shots or rows - tested
    given = {name: getattr(changes, name) for name in FinetuneSettings.__struct_fields__}
    usual = (earlier_recipe or usual_recipe(card, pairs)) if task.is_users else "paper"
    adds = adds_much((example.source, example.target) for example in train)
    plan = plan_finetuning(FinetuneSettings(**given), pairs, usual, adds)
    if plan.recipe == "fast":
        own = _with_plan(protocol, plan_finetuning(FinetuneSettings(), pairs, "fast", adds))
        protocol = _with_plan(protocol, plan)
    elif task.own:
        epochs = max(_FEWEST_EPOCHS, min(protocol.epochs, _PAIRS_IN_ALL // pairs))
        own = protocol = replace(protocol, epochs=epochs)
    else:
        own = protocol
    if task.is_users:  # A benchmark's own protocol stays the paper's, to name the departures.
        task = dataclasses.replace(task, protocol=own)
    return task, changes.applied_to(protocol)


def _with_plan(protocol: Protocol, fast: FinetunePlan) -> Protocol:
    """The learning rate decays, so only the last epoch is meant to be good."""
    fields = asdict(fast) | {"prefix_length": protocol.prefix_length, "scored_epochs": 1}
    return replace(protocol, **fields)
