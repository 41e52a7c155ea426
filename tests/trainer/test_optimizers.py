import json

import pytest
import torch
from msgspec.structs import asdict, replace

from step_datagen import StepError
from step_trainer import FinetuneSettings, PretrainSettings, RunSettings, finetune, pretrain
from step_trainer.accumulation import Gradient
from step_trainer.budget import Budget
from step_trainer.optimizers import make_optimizer, parameter_group, set_learning_rate, state_bytes
from step_trainer.settings import OptimizerSettings
from tests.trainer.small_models import random_examples, same_weights, small_model

PAIRS = [("a cat", "cat a"), ("the dog", "dog the")]


def with_gradient():
    model = small_model()
    gradient = Gradient(model, "fp32", 0.0, RunSettings())
    gradient.compute(gradient.prepare(random_examples(8)), 0)
    return model, gradient


def rms(tensor):
    return tensor.square().mean().sqrt().item()


def test_scaled_adam_moves_each_tensor_by_the_same_share():
    model, _ = with_gradient()
    attention = model.t5.encoder.block[0].layer[0].SelfAttention
    tensors = attention.q.weight, attention.v.weight, model.relation_embeddings
    before = [tensor.detach().clone() for tensor in tensors]
    make_optimizer("scaled-adam", model.parameters(), 0.01, factors={tensors[2]: 3}).step()
    shares = [rms(new - old) / rms(old) for new, old in zip(tensors, before, strict=True)]
    assert shares == pytest.approx([0.01, 0.01, 0.03], rel=0.01)
    assert rms(before[1]) > 2 * rms(before[0])


@pytest.mark.parametrize(
    ("settings", "restart", "expected"),
    [
        ({}, 0, [1] * 8),
        ({"warmup_steps": 2, "decay_share": 0.5}, 0, [0.5, 1, 1, 1, 1, 0.75, 0.5, 0.25]),
        ({"warmup_steps": 2}, 3, [0.5, 1, 1, 0.5, 1, 1, 1, 1]),
    ],
)
def test_the_learning_rate_of_each_step(settings, restart, expected):
    model, rates = small_model(prefix=2), []
    optimizer = make_optimizer("adamw", model.t5.parameters(), 0.1)
    optimizer.add_param_group(parameter_group([model.prefix], 10))
    for step in range(1, 9):
        set_learning_rate(optimizer, OptimizerSettings(**settings), step, 8, restart)
        rates += [group["lr"] for group in optimizer.param_groups]
    assert rates == pytest.approx([share * peak for share in expected for peak in (0.1, 10)])


def test_clipping_shortens_only_a_long_gradient():
    model, gradient = with_gradient()

    def norm():
        return torch.cat([p.grad.flatten() for p in model.parameters()]).norm().item()

    before = norm()
    gradient.clip(2 * before)
    assert norm() == before
    gradient.clip(before / 4)
    assert norm() == pytest.approx(before / 4, rel=1e-4)


def test_adams_state_comes_off_the_memory_budget():
    model, _ = with_gradient()
    (optimizer := make_optimizer("adamw", model.parameters(), 0.1)).step()
    kept = sum(t.nbytes for state in optimizer.state.values() for t in state.values() if t.dim())
    run = RunSettings(preset="11gb")
    left = Gradient(model, "fp32", 0.0, run, optimizer_bytes=state_bytes(optimizer)).budget
    assert Budget.of(model, torch.float32, run).activation_bytes - left.activation_bytes == kept


@pytest.mark.parametrize(
    "change",
    [
        {"optimizer": "adamw"},
        {"optimizer": "scaled-adam"},
        {"warmup_steps": 3},
        {"max_grad_norm": 1e-20},
    ],
)
def test_fine_tuning_takes_each_setting_and_resumes_with_it(step_model, tmp_path, change):
    plain = FinetuneSettings(recipe="paper", epochs=4)
    settings = replace(plain, **change)
    whole = finetune(step_model, PAIRS, settings)
    assert not same_weights(whole, finetune(step_model, PAIRS, plain))
    finetune(step_model, PAIRS, replace(settings, epochs=2), out=tmp_path)
    assert same_weights(finetune(step_model, PAIRS, settings, out=tmp_path), whole)


def test_a_run_that_stores_none_of_these_settings_resumes(data, plain_model, tmp_path):
    def train(out, steps, **changes):
        settings = PretrainSettings(max_steps=steps, batch_size=2, eval_instances=0, **changes)
        return pretrain(plain_model, data["step"], tmp_path / out, settings)

    train("old", 1)
    stored = json.loads((tmp_path / "old/run.json").read_text())
    for name in "recipe", *asdict(OptimizerSettings()):
        del stored["settings"][name]
    (tmp_path / "old/run.json").write_text(json.dumps(stored))
    with pytest.raises(StepError, match="optimizer was 'adafactor' and is now 'adamw'"):
        train("old", 2, optimizer="adamw")
    assert same_weights(train("old", 2), train("new", 2))


def test_a_given_setting_wins_over_the_recipe():
    paper, fast = PretrainSettings(), PretrainSettings(recipe="fast", warmup_steps=0, dropout=0.1)
    assert (paper.optimizer, paper.learning_rate, paper.rule_scale) == ("adafactor", 3e-4, 1)
    assert (paper.warmup_steps, paper.decay_share, paper.dropout) == (0, 0, None)
    assert (fast.optimizer, fast.warmup_steps, fast.dropout) == ("scaled-adam", 0, 0.1)


def test_a_trained_model_shares_no_memory_between_its_weights(step_model):
    weights = list(finetune(step_model, PAIRS, FinetuneSettings(epochs=1)).parameters())
    assert all(w.untyped_storage().nbytes() == w.nbytes and w.grad is None for w in weights)
