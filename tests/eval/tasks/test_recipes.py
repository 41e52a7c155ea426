"""Which recipe of fine-tuning a task takes."""

import pytest
from msgspec.structs import asdict

from step_datagen import PairFormat, StepError
from step_eval import ProtocolChanges, own_task
from step_eval.reproduction.scale import read_scale
from step_eval.tasks.catalog import TASKS, tasks_named
from step_eval.tasks.recipes import with_recipe
from step_eval.tasks.splits import Example, Splits
from step_trainer import FinetuneSettings, plan_finetuning
from step_trainer.formats.model_card import Adapters, ModelCard

STEP = ModelCard(kind="step")
OWN = own_task([("a", "b")], [("c", "d")])
[FILE] = tasks_named(__file__, "text", PairFormat())


def copies(rows, target="b a"):
    return Splits([Example(f"a b {number}", target) for number in range(rows)])


def protocol_of(task, rows=100, card=STEP, earlier=None, **changes):
    return with_recipe(task, card, ProtocolChanges(**changes), copies(rows), earlier)[1]


def assert_is_finetunes(protocol, pairs, card=STEP, **given):
    plan = plan_finetuning(FinetuneSettings(prefix_length=10, **given), pairs, card=card)
    assert asdict(plan).items() <= asdict(protocol).items()


@pytest.mark.parametrize(
    ("task", "changes", "pairs"),
    [
        (OWN, {}, 1000),
        (OWN, {"shots": 50}, 50),
        (OWN, {"folds": 2, "shots": 30}, 30),
        (FILE, {}, 100),
        (TASKS["chunking"], {"recipe": "fast"}, 100),
    ],
)
def test_the_fast_recipe_is_finetunes_for_the_pairs_of_a_run(task, changes, pairs):
    protocol = protocol_of(task, 1000, blend=0.25, **changes)
    assert_is_finetunes(protocol, pairs, blend=0.25)
    assert (protocol.recipe, protocol.scored_epochs) == ("fast", 1)


@pytest.mark.parametrize("card", [STEP, ModelCard(), ModelCard(adapters=Adapters(2, "base", ""))])
@pytest.mark.parametrize("given", [{}, {"recipe": "paper"}, {"learning_rate": 2e-3}])
@pytest.mark.parametrize("rows", [12, 60, 400])
def test_folds_test_the_recipe_that_finetune_takes_on_the_whole_file(rows, given, card):
    assert_is_finetunes(protocol_of(OWN, rows, card, folds=3, **given), rows, card, **given)


def test_targets_that_add_much_get_the_epochs_that_finetune_gives_them():
    task, protocol = with_recipe(OWN, STEP, ProtocolChanges(), copies(100, "( a )"), None)
    wanted = plan_finetuning(FinetuneSettings(), 100, many_new_words=True).epochs
    assert protocol.epochs == task.protocol.epochs == wanted != protocol_of(OWN).epochs


def test_a_rate_that_finetune_refuses_is_refused():
    with pytest.raises(StepError, match="Add --recipe paper"):
        protocol_of(OWN, learning_rate=1e-4)
    assert protocol_of(OWN, earlier={"recipe": "paper"}, learning_rate=1e-4).recipe == "paper"


def test_the_benchmarks_and_the_scales_keep_the_papers():
    for task in TASKS.values():
        assert protocol_of(task) == task.protocol_for("step")
        assert (protocol_of(task).recipe, protocol_of(task).blend) == ("paper", 1)
        assert protocol_of(task, learning_rate=0.5).recipe == "paper"
        fast = with_recipe(task, STEP, ProtocolChanges(recipe="fast"), copies(200), None)
        assert "recipe fast (protocol: paper)" in fast[1].differences(fast[0].protocol_for("step"))
    assert {run.changes.recipe for run in read_scale("smoke").runs} == {"paper"}
    assert protocol_of(FILE, 200, recipe="paper").scored_epochs == 10
