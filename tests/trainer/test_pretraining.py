import json
import math
import shutil
from unittest import mock

import pytest
import torch
from msgspec.structs import replace
from transformers import T5ForConditionalGeneration

from step_datagen import GenerateSettings, Instances, StepError, generate
from step_trainer import PretrainSettings, RunSettings, fast_recipe, load, pretrain
from step_trainer.accumulation import Gradient
from step_trainer.checkpoints import TrainingFolder
from step_trainer.decoding.searches import Hypothesis
from step_trainer.formats.checkpoint_folder import checkpoints_in
from step_trainer.hub.names import read_card
from step_trainer.t5 import kernels
from tests.trainer.small_models import json_lines, same_weights

SHORT = PretrainSettings(max_steps=2, batch_size=2, denoise_batch_size=1, eval_instances=2)


def steps_saved(out):
    return [int(checkpoint.name[5:]) for checkpoint in checkpoints_in(out)]


def test_the_objectives_alternate_and_the_held_out_loss_falls(data, plain_model, tmp_path):
    settings = replace(SHORT, max_steps=5, learning_rate=0.03, eval_every=4)
    run = RunSettings(tensorboard=True)
    model = pretrain(
        plain_model, data["step"], tmp_path, settings, denoise=data["denoise"], run=run
    )

    rows = json_lines(tmp_path / "metrics.jsonl")
    assert [(row["step"], row["objective"], row["instances"]) for row in rows] == [
        (step, *pair) for step in range(1, 6) for pair in (("step", 2), ("denoise", 1))
    ]
    assert all(row["seconds"] > row["data_wait"] >= 0 and row["loss"] > 0 for row in rows)
    held_out = [
        row for row in json_lines(tmp_path / "held_out.jsonl") if row["objective"] == "step"
    ]
    assert [row["step"] for row in held_out] == [0, 4, 5]
    assert held_out[-1]["loss"] < held_out[0]["loss"]
    assert b"metrics/denoise/loss" in next((tmp_path / "tensorboard").iterdir()).read_bytes()

    assert same_weights(load(tmp_path), model)
    for folder in tmp_path, checkpoints_in(tmp_path)[-1]:
        assert same_weights(T5ForConditionalGeneration.from_pretrained(folder), model.t5)


@pytest.mark.parametrize(
    ("kind", "batch_size", "epochs"),
    [("step", 80, 1), ("simple-step", 30, 1), ("dep-parse", 48, 2)],
)
def test_each_model_of_the_paper_has_its_own_defaults(
    data, plain_model, tmp_path, kind, batch_size, epochs
):
    model, instances = pretrain(plain_model, data[kind], tmp_path), Instances(data[kind])
    assert json.loads((tmp_path / "run.json").read_text())["settings"]["batch_size"] == batch_size
    seen = sum(row["instances"] for row in json_lines(tmp_path / "metrics.jsonl"))
    assert seen == epochs * instances.count("train")
    assert torch.equal(model.t5.shared.weight, plain_model.t5.shared.weight) == (kind == "step")
    assert (model.relation_embeddings is not None) == (kind == "step")
    card = read_card(tmp_path)
    assert (card.kind, card.relations, card.held_out) == (kind, instances.relations, 0.2)


@pytest.mark.parametrize("kind", ["step", "simple-step", "dep-parse"])
def test_predict_gives_the_model_what_pretraining_gave_it(
    data, plain_model, tmp_path, monkeypatch, kind
):
    model, given = pretrain(plain_model, data[kind], tmp_path, SHORT), []
    ended = [[Hypothesis([1], 0.0)]]
    monkeypatch.setattr(model, "decode", lambda inputs, _: given.extend(inputs) or ended)
    for instance in Instances(data[kind]).read():
        rules = dict(reversed(instance.rules.items()))
        if kind == "simple-step":
            number = model.tokenizer.sentinel_ids.index(instance.source_ids[0])
            rules = {"all": Instances(data[kind]).operations[number].name}
        words = [word for word in instance.source.split() if not word.startswith("<extra_id")]
        model.predict([" ".join(words)], rules)
        assert given.pop()[:2] == (instance.rule_ids, instance.source_ids)


def test_the_flags_for_the_embeddings(data, plain_model, tmp_path):
    settings = replace(SHORT, embeddings="trained", rule_scale=16)
    model = pretrain(plain_model, data["step"], tmp_path, settings)
    assert not torch.equal(model.t5.shared.weight, plain_model.t5.shared.weight)
    assert model.relation_embeddings.std().item() == pytest.approx(16, rel=0.2)


def test_a_new_run_from_a_step_model_keeps_its_rule_embeddings(data, step_model, tmp_path):
    model = pretrain(step_model, data["step"], tmp_path, replace(SHORT, seed=1, learning_rate=0))
    assert same_weights(model, step_model)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_more_steps_go_on_exactly(data, plain_model, tmp_path, precision):
    def train(out, steps):
        run = RunSettings(precision=precision, save_every=1, keep=2)
        settings = replace(SHORT, max_steps=steps)
        return pretrain(plain_model, data["step"], out, settings, denoise=data["denoise"], run=run)

    whole = train(tmp_path / "whole", 4)
    assert not same_weights(train(tmp_path / "parts", 2), whole)
    for _ in "go on", "nothing left to do":
        assert same_weights(train(tmp_path / "parts", 4), whole)
    assert same_weights(load(tmp_path / "parts"), whole)
    assert steps_saved(tmp_path / "parts") == [3, 4]
    with pytest.raises(StepError, match="4 steps already"):
        train(tmp_path / "parts", 3)


def test_an_extended_run_keeps_the_default_rate_of_scaled_adam(
    data, plain_model, tmp_path, monkeypatch
):
    def train(name, steps, **changes):
        settings = replace(SHORT, optimizer="scaled-adam", learning_rate=None, max_steps=steps)
        return pretrain(plain_model, data["step"], tmp_path / name, replace(settings, **changes))

    monkeypatch.setattr(fast_recipe, "_TUNED_STEPS", 1)
    assert fast_recipe.learning_rate(4) == 4e-3
    train("parts", 1)
    shutil.copytree(tmp_path / "parts", tmp_path / "older")
    train("parts", 2)
    assert same_weights(train("parts", 4), train("whole", 4, learning_rate=8e-3))

    stored = json.loads((tmp_path / "older/run.json").read_text())
    del stored["settings"]["default_learning_rate"]
    (tmp_path / "older/run.json").write_text(json.dumps(stored))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrainingFolder, "publish", mock.Mock(side_effect=KeyboardInterrupt))
        train("older", 2)
    assert same_weights(train("older", 4), load(tmp_path / "whole"))


def test_checkpoints_by_time(data, plain_model, tmp_path):
    pretrain(plain_model, data["step"], tmp_path, SHORT, run=RunSettings(save_minutes=0))
    assert steps_saved(tmp_path) == [1, 2]


def test_a_resume_that_would_change_the_result_is_refused(data, plain_model, step_model, tmp_path):
    pretrain(plain_model, data["step"], tmp_path, SHORT, run=RunSettings(precision="fp32"))
    before = (tmp_path / "metrics.jsonl").read_bytes()
    same = {"data": data["step"], "model": plain_model, "out": tmp_path, "settings": SHORT}
    for message, change in {
        "seed was 0 and is now 1": {"settings": replace(SHORT, seed=1)},
        "the data has changed": {"data": data["dep-parse"]},
        "--denoise data has changed": {"denoise": data["denoise"]},
        "--model is not the one": {"model": step_model},
        "precision was 'fp32'": {"run": RunSettings(precision="bf16")},
    }.items():
        with pytest.raises(StepError, match=message):
            pretrain(**(same | change))
    assert (tmp_path / "metrics.jsonl").read_bytes() == before


def test_a_folder_of_other_files_or_of_another_run_is_left_alone(data, plain_model, tmp_path):
    with (
        TrainingFolder(tmp_path / "a").open({"command": "pretrain"}),
        pytest.raises(StepError, match="another job"),
    ):
        pretrain(plain_model, data["step"], tmp_path / "a", SHORT)
    with pytest.raises(StepError, match="holds other files"):
        pretrain(plain_model, data["step"], tmp_path, SHORT)


def test_data_that_does_not_belong_is_refused(data, tiny_t5, treebank, plain_model, tmp_path):
    with pytest.raises(StepError, match=r"--data .* holds denoise"):
        pretrain(plain_model, data["denoise"], tmp_path / "out")
    with pytest.raises(StepError, match=r"--denoise .* holds step"):
        pretrain(plain_model, data["step"], tmp_path / "out", denoise=data["step"])
    other = tmp_path / "tokenizer.json"
    other.write_text((tiny_t5 / other.name).read_text().replace("▁Internațional", "▁Qqq"))
    generate([str(treebank)], tmp_path / "data", GenerateSettings(tokenizer=str(other)), workers=1)
    with pytest.raises(StepError, match="the model has another"):
        pretrain(plain_model, tmp_path / "data", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("what", ["loss", "weights"])
def test_a_run_that_diverges_keeps_its_last_good_checkpoint(
    data, plain_model, tmp_path, monkeypatch, what
):
    real = kernels.summed_cross_entropy

    def spoilt(hidden, *rest):
        loss = real(hidden, *rest)
        if not checkpoints_in(tmp_path):
            return loss
        hidden.register_hook(lambda gradient: gradient * math.nan)
        return loss * math.inf if what == "loss" else loss

    monkeypatch.setattr(kernels, "summed_cross_entropy", spoilt)
    with pytest.raises(StepError, match=f"{what} .* step 2.*step-00000001"):
        pretrain(plain_model, data["step"], tmp_path, SHORT, run=RunSettings(save_every=1))
    assert steps_saved(tmp_path) == [1]
    assert all(parameter.isfinite().all() for parameter in load(tmp_path).parameters())


def test_the_budget_is_tried_first_and_its_halving_is_remembered(
    data, plain_model, tmp_path, monkeypatch
):
    real, failures = Gradient._accumulate, []

    def two_at_most(self, batch, extra_loss):
        for cut, _ in batch.parts:
            if len(cut.examples) > 2:
                failures.append((tmp_path / "metrics.jsonl").exists())
                return cut
        return real(self, batch, extra_loss)

    monkeypatch.setattr(Gradient, "_accumulate", two_at_most)
    settings, run = replace(SHORT, batch_size=8), RunSettings(preset="11gb")
    pretrain(plain_model, data["step"], tmp_path, settings, run=run)
    assert failures[0] is False
    failures.clear()
    pretrain(plain_model, data["step"], tmp_path, replace(settings, max_steps=3), run=run)
    assert False not in failures and len(failures) <= 1
    assert json.loads((checkpoints_in(tmp_path)[0] / "resume.json").read_text())["halvings"] > 0


def test_a_damaged_or_newer_model_is_named(step_folder, tmp_path):
    for name, content, message in [
        ("step.json", '{"version": 2}', "format version 2"),
        ("step.json", "{", "step.json is damaged"),
        ("step.safetensors", "x", "step.safetensors is damaged"),
        ("model.safetensors", "x", "model.safetensors is damaged"),
    ]:
        shutil.copytree(step_folder, tmp_path, dirs_exist_ok=True)
        (tmp_path / name).write_text(content)
        with pytest.raises(StepError, match=message):
            load(tmp_path)


def test_flags_without_effect_are_named(plain_model, data, tmp_path, caplog):
    unused = {"denoise_batch_size": 3, "rule_scale": 2.0, "eval_every": 5}
    settings = PretrainSettings(max_steps=1, batch_size=1, eval_instances=0, **unused)
    pretrain(plain_model, data["dep-parse"], tmp_path, settings)
    assert all(f"--{name.replace('_', '-')} has no effect" in caplog.text for name in unused)
