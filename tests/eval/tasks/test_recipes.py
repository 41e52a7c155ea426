"""Which recipe of fine-tuning a task takes."""

import pytest
from msgspec.structs import asdict

from step_datagen import PairFormat
from step_eval import ProtocolChanges, own_task
from step_eval.reproduction.scale import read_scale
from step_eval.tasks.catalog import TASKS, tasks_named
from step_eval.tasks.recipes import with_recipe
from step_eval.tasks.splits import Example
from step_trainer import FinetuneSettings, plan_finetuning
from step_trainer.formats.model_card import Adapters, ModelCard

STEP = ModelCard(kind="step")
OWN = own_task([("a", "b")], [("c", "d")])
[FILE] = tasks_named(__file__, "text", PairFormat())


def copies(rows):
    return [Example("a b", "b a")] * rows


def protocol_of(task, rows=100, earlier=None, **changes):
    return with_recipe(task, STEP, ProtocolChanges(**changes), copies(rows), earlier)[1]


@pytest.mark.parametrize(
    ("task", "changes", "pairs"),
    [
        (OWN, {}, 1000),
        (OWN, {"shots": 50}, 50),
        (OWN, {"folds": 2}, 500),
        (FILE, {}, 100),
        (TASKS["chunking"], {"recipe": "fast"}, 100),
    ],
)
def test_the_fast_recipe_is_finetunes_for_the_pairs_of_a_run(task, changes, pairs):
    protocol = protocol_of(task, 1000, blend=0.25, **changes)
    plan = asdict(plan_finetuning(FinetuneSettings(blend=0.25, prefix_length=10), pairs))
    assert plan.items() <= asdict(protocol).items()
    assert (protocol.recipe, protocol.scored_epochs) == ("fast", 1)


def test_targets_that_add_much_get_the_epochs_that_finetune_gives_them():
    task, protocol = with_recipe(OWN, STEP, ProtocolChanges(), [Example("a", "( a )")] * 100, None)
    assert protocol.epochs == task.protocol.epochs == 26


def test_step_from_few_pairs_and_a_model_with_lora_take_the_papers():
    def recipe(card, rows):
        return with_recipe(OWN, card, ProtocolChanges(), copies(rows), None)[1].recipe

    assert [recipe(STEP, 49), recipe(STEP, 50), recipe(ModelCard(), 49)] == [
        "paper",
        "fast",
        "fast",
    ]
    assert recipe(ModelCard(adapters=Adapters(2, "base", "")), 100) == "paper"


def test_the_benchmarks_and_the_scales_keep_the_papers():
    for task in TASKS.values():
        assert protocol_of(task) == task.protocol_for("step")
        assert (protocol_of(task).recipe, protocol_of(task).blend) == ("paper", 1)
        fast = with_recipe(task, STEP, ProtocolChanges(recipe="fast"), copies(100), None)
        assert "recipe fast (protocol: paper)" in fast[1].differences(fast[0].protocol_for("step"))
    assert {run.changes.recipe for run in read_scale("smoke").runs} == {"paper"}


@pytest.mark.parametrize("given", [{"recipe": "paper"}, {"earlier": "paper"}, {"learning_rate": 1}])
def test_under_the_papers_more_pairs_get_fewer_epochs(given):
    protocols = [protocol_of(OWN, rows, **given) for rows in (6, 100, 400, 10**5)]
    assert [protocol.epochs for protocol in protocols] == [80, 80, 20, 10]
    assert {(own.optimizer, own.blend) for own in protocols} == {("adafactor", 1)}
    assert protocol_of(FILE, **given).scored_epochs == 10
