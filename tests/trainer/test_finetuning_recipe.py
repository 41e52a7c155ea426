"""The fast recipe of fine-tuning: its settings, the blend, and stopping early."""

import json
import shutil
from itertools import pairwise

import pytest
import torch
from msgspec.structs import asdict, replace

from step_datagen import Pair, StepError
from step_trainer import (
    FinetunePlan,
    FinetuneSettings,
    PretrainSettings,
    RunSettings,
    export,
    finetune,
    load,
    plan_finetuning,
    pretrain,
)
from step_trainer.cli import main
from step_trainer.hub.names import read_card
from tests.trainer.small_models import json_lines, same_weights

PAIRS = [("a b", "b a"), ("c d", "d c")]
STILL = FinetuneSettings(recipe="fast", epochs=1, learning_rate=0)
BRIEF = PretrainSettings(max_steps=2, batch_size=2, eval_instances=0, learning_rate=0.01)


def test_the_papers_recipe_is_exact():
    paper = plan_finetuning(FinetuneSettings(recipe="paper"), 100)
    assert (paper.optimizer, paper.epochs, paper.batch_size) == ("adafactor", 80, 16)
    assert (paper.learning_rate, paper.prefix_learning_rate, paper.blend) == (1e-4, 10, 1)
    assert (paper.warmup_steps, paper.decay_share, paper.embeddings) == (0, 0, "auto")
    assert paper.tag_weight == 0
    other = plan_finetuning(FinetuneSettings(recipe="fast", optimizer="adafactor"), 100)
    assert other.learning_rate == paper.learning_rate


@pytest.mark.parametrize("many_new_words", [False, True])
def test_step_base_has_rates_of_its_own_which_a_begun_run_does_not_take(many_new_words):
    def plan(name, **options):
        card = read_card(name)
        return plan_finetuning(
            FinetuneSettings(), 100, card=card, many_new_words=many_new_words, **options
        )

    small = plan("step-small-2")
    own = {"learning_rate": 1.5e-3, "prefix_learning_rate": 0.5, "epochs": 22}
    assert plan("step-base") == replace(small, **own) != small
    assert plan("step-base", earlier=asdict(small)) == small


@pytest.mark.parametrize("pairs", [20, 100])
@pytest.mark.parametrize(
    "given",
    [{"learning_rate": 3e-3}, {"prefix_learning_rate": 0.5}, {"optimizer": "scaled-adam"}],
    ids=str,
)
def test_a_flag_changes_one_value(given, pairs):
    usual = plan_finetuning(FinetuneSettings(), pairs)
    assert plan_finetuning(FinetuneSettings(**given), pairs) == replace(usual, **given)


@pytest.mark.parametrize(
    "given",
    [{"learning_rate": 1e-4}, {"prefix_learning_rate": 10}, {"optimizer": "adamw"}],
    ids=str,
)
def test_what_may_be_meant_for_the_papers_recipe_needs_a_recipe_beside_it(given):
    with pytest.raises(StepError, match="Add --recipe paper, or --recipe fast"):
        plan_finetuning(FinetuneSettings(**given), 100)
    assert plan_finetuning(FinetuneSettings(recipe="paper", **given), 100) == FinetunePlan(**given)
    begun = plan_finetuning(FinetuneSettings(**given), 100, earlier={"recipe": "paper"})
    assert begun == FinetunePlan(**given)


@pytest.mark.parametrize("has_many_new_words", [False, True])
def test_one_more_pair_changes_no_value_by_much(has_many_new_words):
    plans = [
        plan_finetuning(FinetuneSettings(), n, many_new_words=has_many_new_words)
        for n in range(10, 200)
    ]
    for fewer, more in pairwise(map(asdict, plans)):
        for name in (name for name in more if more[name] != fewer[name]):
            whole_change = abs(getattr(plans[0], name) - getattr(plans[-1], name))
            assert abs(more[name] - fewer[name]) <= 0.1 * whole_change, name
    assert plans[0].prefix_learning_rate > 10 * plans[-1].prefix_learning_rate


def test_a_model_without_a_prefix_keeps_its_rate_on_few_pairs(plain_model):
    plain = plan_finetuning(FinetuneSettings(), 10, card=plain_model.card)
    without_prefix = plan_finetuning(FinetuneSettings(prefix_length=0), 10)
    usual = plan_finetuning(FinetuneSettings(), 100)
    assert plain.learning_rate == without_prefix.learning_rate == usual.learning_rate


def test_a_run_that_began_with_fixed_values_keeps_them():
    earlier = {"recipe": "fast", "learning_rate": 3e-3, "prefix_learning_rate": 0.05, "blend": 0.75}
    plan = asdict(plan_finetuning(FinetuneSettings(), 60, earlier=earlier))
    assert plan.items() >= (earlier | {"epochs": 18}).items()


def test_more_pairs_get_more_steps_in_fewer_epochs():
    sizes = 10, 100, 1000, 10_000
    epochs = [plan_finetuning(FinetuneSettings(), pairs).epochs for pairs in sizes]
    steps = [count * -(-pairs // 16) for count, pairs in zip(epochs, sizes, strict=True)]
    assert epochs == sorted(set(epochs), reverse=True) and steps == sorted(set(steps))


def test_targets_that_add_much_to_their_sources_get_more_epochs(plain_model):
    def epochs(source, target):
        tuned = finetune(plain_model, [(source, target)] * 100, FinetuneSettings(batch_size=100))
        return tuned.card.epoch

    assert (epochs("The cat saw.", "saw the [ cat ] ."), epochs("a cat", "a(cat)")) == (15, 26)


def test_a_blend_of_0_is_the_base_and_of_1_the_model(step_model, plain_model):
    def network(share):
        return finetune(step_model, PAIRS, replace(STILL, blend=share)).network

    assert not same_weights(step_model.network, plain_model.network)
    assert same_weights(network(0), plain_model.network)
    assert same_weights(network(1), step_model.network)
    name = "encoder.final_layer_norm.weight"
    ends = [model.network.get_parameter(name) for model in (plain_model, step_model)]
    torch.testing.assert_close(network(0.25).get_parameter(name), 0.75 * ends[0] + 0.25 * ends[1])


def test_every_stage_of_pretraining_is_blended_with_the_first_base(
    step_folder, plain_model, data, tmp_path
):
    for name, rank in ("whole", None), ("lora", 2):
        pretrain(step_folder, data["step"], tmp_path / name, replace(BRIEF, lora_rank=rank))
        finetune(tmp_path / name, PAIRS, replace(STILL, blend=0), out=tmp_path / f"{name}-tuned")
        export(tmp_path / f"{name}-tuned", tmp_path / f"{name}-export")
        network = type(plain_model.network).from_pretrained(tmp_path / f"{name}-export")
        assert same_weights(network.encoder.block, plain_model.network.encoder.block)


def test_a_lora_folder_opens_with_the_blend_that_it_was_trained_on(step_folder, tmp_path):
    settings = FinetuneSettings(recipe="fast", epochs=2, lora_rank=2, blend=0.75)
    tuned = finetune(step_folder, PAIRS, settings, out=tmp_path)
    assert tuned.card.adapters.blend < 1 and same_weights(load(tmp_path), tuned)


def test_a_lora_folder_that_was_blended_twice_opens_as_it_was_trained(step_folder, data, tmp_path):
    pretrain(step_folder, data["step"], tmp_path / "more", replace(BRIEF, lora_rank=2, blend=0.5))
    tuned = finetune(tmp_path / "more", PAIRS, replace(STILL, blend=0.5), out=tmp_path / "tuned")
    torch.testing.assert_close(load(tmp_path / "tuned").state_dict(), tuned.state_dict())
    assert tuned.card.adapters.blend == 0.25


def test_lora_takes_the_papers_recipe_unless_another_is_named(step_folder):
    first = finetune(step_folder, PAIRS, FinetuneSettings(epochs=1, lora_rank=2))
    second = finetune(first, PAIRS, FinetuneSettings(epochs=1))
    assert [stage.settings["recipe"] for stage in second.card.stages[-2:]] == ["paper", "paper"]


def test_a_tuned_model_is_not_blended_again(step_model):
    tuned = finetune(step_model, PAIRS, FinetuneSettings(epochs=1))
    assert same_weights(finetune(tuned, PAIRS, STILL).network, tuned.network)


def test_a_card_without_an_origin_gets_it_from_the_files_beside_it(step_folder, tmp_path):
    folder = shutil.copytree(step_folder, tmp_path / "run")
    card = json.loads((folder / "step.json").read_text())
    origin = card.pop("origin")
    (folder / "step.json").write_text(json.dumps(card | {"base": "some/name"}))
    assert read_card(folder).origin.fingerprint == origin["fingerprint"]
    assert read_card("step-small").origin.name == "google-t5/t5-small"


def test_a_run_stops_once_the_dev_score_has_stopped_rising(plain_model, tmp_path):
    settings, dev = replace(STILL, epochs=20), [("e f", "f e")]
    for _ in "first", "again":
        tuned = finetune(plain_model, PAIRS, settings, dev=dev, out=tmp_path)
        assert [row["epoch"] for row in json_lines(tmp_path / "held_out.jsonl")] == [2, 4, 6, 8, 10]
        assert (tuned.card.epoch, tuned.card.stages[-1].steps) == (2, 10)


def test_where_no_output_is_right_the_tokens_decide(plain_model):
    settings = FinetuneSettings(recipe="fast", epochs=20, learning_rate=0.1, dropout=0)
    tuned = finetune(plain_model, [("a", "x y z")], settings, dev=[("b", "x y z w")])
    assert tuned.card.stages[-1].scores == {"dev exact_match": 0} and tuned.card.epoch > 2


def test_an_interrupted_run_resumes_to_the_same_bits(step_model, tmp_path):
    def stop(epoch, model):
        if epoch == 3:
            raise KeyboardInterrupt

    settings, run = FinetuneSettings(recipe="fast", epochs=5), RunSettings(save_every=1)
    with pytest.raises(KeyboardInterrupt):
        finetune(step_model, PAIRS, settings, out=tmp_path, run=run, after_epoch=stop)
    resumed = finetune(step_model, PAIRS, settings, out=tmp_path)
    assert same_weights(resumed, finetune(step_model, PAIRS, settings))


def test_a_run_goes_on_by_the_recipe_that_it_began_with(plain_model, tmp_path):
    finetune(plain_model, PAIRS, FinetuneSettings(recipe="paper", epochs=1), out=tmp_path)
    longer = finetune(plain_model, PAIRS, FinetuneSettings(epochs=2), out=tmp_path)
    assert longer.card.stages[-1].settings["optimizer"] == "adafactor"


def test_dev_sources_that_were_trained_on_are_counted_beside_the_score(plain_model, caplog):
    tuned = finetune(plain_model, PAIRS, STILL, dev=[("a  b", "b a"), ("e", "e")])
    assert list(tuned.card.stages[-1].scores) == [
        "dev exact_match (1 of 2 dev sources are in training)"
    ]
    assert "1 of 2 dev sources" in caplog.text


def test_a_text_that_is_too_long_is_named_by_its_file_and_line(plain_model):
    with pytest.raises(StepError, match=r"source of dev\.tsv, line 7 has more than"):
        finetune(plain_model, PAIRS, dev=[Pair("word " * 5000, ("a",), "dev.tsv, line 7")])


def test_a_file_of_pairs_is_all_that_the_command_needs(tmp_path):
    (tmp_path / "pairs.tsv").write_text("".join(f"a {n}\t{n} a\n" for n in range(50)))
    flags = "--train", str(tmp_path / "pairs.tsv"), "--out", str(tmp_path / "out")
    assert main(["finetune", *flags, "--epochs", "1"]) == 0
    card = read_card(tmp_path / "out")
    assert card.edits and card.stages[-1].settings["blend"] < 1
