import json

import pytest
import torch
from msgspec.structs import replace

from step_datagen import StepError
from step_trainer import FinetuneSettings, RunSettings, finetune, load
from tests.trainer.small_models import json_lines, same_weights

PAIRS = [("less", "a < b"), ("set", "{ ½ }"), ("end", "</s> .")]
SHORT = FinetuneSettings(recipe="paper", epochs=3, batch_size=2)


@pytest.fixture(scope="module")
def tuned(step_model, tmp_path_factory):
    settings = FinetuneSettings(
        epochs=120, learning_rate=0.02, prefix_learning_rate=0.01, dropout=0, embeddings="trained"
    )
    out = tmp_path_factory.mktemp("tuned")
    finetune(step_model, PAIRS, settings, out=out, run=RunSettings(precision="fp32"))
    return out


def test_characters_that_t5_lacks_are_learnt_and_come_back(tuned):
    sources, targets = zip(*PAIRS, strict=True)
    assert load(tuned).predict(sources) == load(tuned).predict(sources, beams=2) == list(targets)


def test_an_output_that_is_cut_is_reported(tuned, caplog):
    assert load(tuned).predict(["less"], max_tokens=2) == ["a"]
    assert "the output of input 1 was cut" in caplog.text


def test_the_prefix_starts_as_the_mean_of_the_prefixes_that_reach_each_position(step_model):
    model = step_model.copy()
    model.card = replace(model.card, prefix_sample=(((0, 1), (2, 3)), ((4, 5),)))
    settings = FinetuneSettings(epochs=1, prefix_length=3, prefix_learning_rate=0)
    relations, operations = model.relation_embeddings, model.operation_embeddings
    first = (relations[0] + operations[1] + relations[4] + operations[5]) / 2
    expected = torch.stack([first, relations[2] + operations[3], first])
    torch.testing.assert_close(finetune(model, PAIRS, settings).prefix, expected)


def test_the_prefix_has_its_own_learning_rate_and_the_embeddings_are_frozen(step_model):
    before = step_model.copy()
    start = finetune(step_model, PAIRS, FinetuneSettings(epochs=1, prefix_learning_rate=0))
    moved = finetune(step_model, PAIRS, FinetuneSettings(recipe="paper", epochs=1))
    assert moved.prefix.shape == (10, 16)
    assert (moved.prefix - start.prefix).square().mean().sqrt().item() == pytest.approx(10, rel=0.1)
    norms = [model.t5.encoder.final_layer_norm.weight for model in (moved, before)]
    assert (norms[0] - norms[1]).abs().mean().item() == pytest.approx(1e-4, rel=0.01)
    assert torch.equal(moved.t5.shared.weight, before.t5.shared.weight)
    assert same_weights(step_model, before) and step_model.prefix is None


def test_plain_t5_has_no_prefix_and_trains_its_embeddings(plain_model):
    model = finetune(plain_model, PAIRS, SHORT)
    assert model.prefix is None and (model.card.finetuned, model.card.epoch) == (True, 3)
    assert not torch.equal(model.t5.shared.weight, plain_model.t5.shared.weight)


def test_the_best_epoch_is_kept_also_over_a_resume(step_model, tmp_path):
    seen = {}

    def score(epoch, model):
        model.predict(["less"], max_tokens=2)
        seen[epoch] = model.copy()
        return [1, 5, 2, 5][epoch - 1]

    for epochs in 3, 4:
        settings = replace(SHORT, epochs=epochs)
        best = finetune(step_model, PAIRS, settings, out=tmp_path, after_epoch=score)
        assert best.card.epoch == load(tmp_path).card.epoch == 2
        assert same_weights(best, seen[2]) and same_weights(load(tmp_path), seen[2])
    assert same_weights(seen[4], finetune(step_model, PAIRS, settings))
    assert [row["instances"] for row in json_lines(tmp_path / "metrics.jsonl")] == [2, 1] * 4
    with pytest.raises(StepError, match="training pairs have changed"):
        finetune(step_model, PAIRS[1:], settings, out=tmp_path)


def test_dev_accuracy_is_the_default_score(tuned, tmp_path):
    dev = [*PAIRS, ("less", "something else")]
    settings = FinetuneSettings(epochs=2, prefix_learning_rate=0)
    assert finetune(tuned, PAIRS, settings, dev=dev, out=tmp_path).card.epoch == 1
    assert [row["exact_match"] for row in json_lines(tmp_path / "held_out.jsonl")] == [75, 75]


def test_escaped_characters_are_reported(plain_model, caplog):
    with caplog.at_level("INFO", "step_trainer"):
        finetune(plain_model, [("a\xa0½", "< <")], FinetuneSettings(recipe="paper", epochs=1))
    assert "most often '<' (2), '\\xa0' (1), '½' (1)" in caplog.text


def test_training_leaves_the_callers_random_numbers_alone(plain_model):
    state = torch.get_rng_state()
    finetune(plain_model, PAIRS, SHORT)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_text_past_the_limit_is_refused_and_not_cut(plain_model):
    with pytest.raises(StepError, match="target of training pair 2 has more than 4096 tokens"):
        finetune(plain_model, [PAIRS[0], ("a", "word " * 5000)])


def test_a_plain_model_gets_a_prefix_only_on_request(plain_model, tmp_path, caplog):
    def tune(out=None, **settings):
        return finetune(
            plain_model, [("a b", "b a")], FinetuneSettings(epochs=1, **settings), out=out
        )

    assert tune(tmp_path / "without", prefix_learning_rate=1.0).prefix is None
    assert "--prefix-learning-rate has no effect without a prefix" in caplog.text
    tuned, untuned = (
        tune(tmp_path / "with", prefix_length=10),
        tune(prefix_length=10, prefix_learning_rate=0),
    )
    assert load(tmp_path / "with").prefix.shape == (10, 16)
    assert not torch.equal(tuned.prefix, untuned.prefix)
    with pytest.raises(StepError, match="prefix-length was 0 and is now 10"):
        tune(tmp_path / "without", prefix_length=10, prefix_learning_rate=1.0)


def test_a_script_that_the_tokenizer_lacks_gives_a_warning(plain_model, caplog):
    finetune(plain_model, [("{ a }", "< a >")], FinetuneSettings(recipe="paper", epochs=1))
    assert "Warning" not in caplog.text
    finetune(
        plain_model, [("καλημέρα", "good morning")], FinetuneSettings(recipe="paper", epochs=1)
    )
    assert "lacks many letters" in caplog.text


def test_a_run_that_stores_a_prefix_length_and_has_no_prefix_resumes(plain_model, tmp_path):
    pairs = [("a b", "b a")]
    finetune(plain_model, pairs, FinetuneSettings(recipe="paper", epochs=1), out=tmp_path)
    stored = json.loads((tmp_path / "run.json").read_text())
    del stored["settings"]["recipe"], stored["settings"]["blend"]
    stored["settings"]["prefix_length"] = 10
    (tmp_path / "run.json").write_text(json.dumps(stored))
    with pytest.raises(StepError, match="prefix-length was 0 and is now 10"):
        finetune(plain_model, pairs, FinetuneSettings(epochs=2, prefix_length=10), out=tmp_path)
    tuned = finetune(plain_model, pairs, FinetuneSettings(epochs=2), out=tmp_path)
    assert tuned.prefix is None and tuned.card.epoch == 2


def test_a_tracker_gets_every_figure_with_its_step(plain_model, tmp_path):
    seen, pairs = [], [("a b", "b a")]
    settings = FinetuneSettings(epochs=2)
    finetune(plain_model, pairs, settings, dev=pairs, out=tmp_path, track=lambda *a: seen.append(a))
    losses = {step: row["finetune/loss"] for row, step in seen if "finetune/loss" in row}
    assert losses == {row["step"]: row["loss"] for row in json_lines(tmp_path / "metrics.jsonl")}
    assert [step for row, step in seen if "held_out/finetune/exact_match" in row] == [1, 2]
    assert {type(value) for row, _ in seen for value in row.values()} == {int, float}
