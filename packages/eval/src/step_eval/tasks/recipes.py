"""A task's protocol under the recipe of fine-tuning, which the trainer is asked for."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from msgspec.structs import asdict, replace

from step_eval.tasks.catalog import Task
from step_eval.tasks.protocol import Protocol, ProtocolChanges
from step_eval.tasks.splits import Example, Splits, draw_fold, draw_from
from step_trainer import (
    FinetunePlan,
    FinetuneSettings,
    ModelCard,
    has_many_new_words,
    plan_finetuning,
)


def with_recipe(
    task: Task,
    card: ModelCard,
    changes: ProtocolChanges,
    splits: Splits,
    earlier: Mapping[str, Any] | None,
) -> tuple[Task, Protocol]:
    """The task with its own protocol, and the protocol that the model of `card` runs under.

    A benchmark takes the paper's recipe, and a user's files that of `finetune`, unless `changes`
    name another. `earlier` has the settings of the model's earlier runs, which keep their recipe.
    """
    protocol = task.protocol_for(card.kind)
    if not task.is_users and changes.recipe != "fast":
        return task, changes.applied_to(protocol)
    examples = _examples_for_recipe(splits, changes.applied_to(protocol))
    adds = has_many_new_words((example.source, example.target) for example in examples)

    def plan_for(settings: FinetuneSettings) -> FinetunePlan:
        return plan_finetuning(
            settings, len(examples), many_new_words=adds, card=card, earlier=earlier
        )

    given = {name: getattr(changes, name) for name in FinetuneSettings.__struct_fields__}
    plan = plan_for(FinetuneSettings(**given))
    if task.is_users:  # A benchmark's own protocol stays the paper's, to name the departures.
        default = _with_plan(protocol, plan_for(FinetuneSettings(recipe=plan.recipe)))
        task = dataclasses.replace(task, protocol=default)
    return task, changes.applied_to(_with_plan(protocol, plan))


def _examples_for_recipe(splits: Splits, protocol: Protocol) -> list[Example]:
    """The whole file, also for folds: they test the recipe of the model that will be shipped.

    With `shots`, the first draw stands for all.
    """
    if protocol.shots is None:
        return list(splits.train)
    if protocol.folds:
        draw = draw_fold(splits, protocol, draw=0, fold=0)
    else:
        draw = draw_from(splits, protocol, protocol.seed_of(0))
    return [splits.train[position] for position in draw.train]


def _with_plan(protocol: Protocol, plan: FinetunePlan) -> Protocol:
    fields = asdict(plan)
    if plan.prefix_length is None:
        del fields["prefix_length"]
    if plan.recipe == "fast":  # The learning rate decays, so only the last epoch is meant to count.
        fields["scored_epochs"] = 1
    return replace(protocol, **fields)
