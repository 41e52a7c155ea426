"""One step's gradient and update, against stock transformers."""

import shutil

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from transformers.optimization import Adafactor

from step_trainer import PretrainSettings, RunSettings, adafactor, pretrain, training
from step_trainer.accumulation import Gradient
from step_trainer.hardware import has_bf16
from step_trainer.logs import TrainingLog
from step_trainer.optimizers import make_optimizer, optimizer_state, restore_optimizer
from step_trainer.t5 import blocks
from tests.trainer.gradients import assert_same, fast, one_at_a_time
from tests.trainer.small_models import (
    ARCHITECTURES,
    json_lines,
    random_examples,
    same_weights,
    small_model,
)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("prefix", [0, 3])
def test_loss_and_gradients_equal_those_of_transformers(device, architecture, prefix):
    model = small_model(architecture, prefix).to(device)
    examples = random_examples(20, rules=not prefix)
    expected = one_at_a_time(model, examples)
    assert_same(fast(model, examples), expected)


def test_bf16_stays_near_fp32_and_leaves_the_weights_in_fp32(device):
    if device == "cuda" and not has_bf16(torch.device(device)):
        pytest.skip("this card has no bf16")
    model, examples = small_model().to(device), random_examples(24)
    exact, rounded = fast(model, examples), fast(model, examples, "bf16")
    assert_same(rounded, exact, tolerance=0.1)
    assert rounded[0] != exact[0]
    assert {p.dtype for p in model.parameters()} == {torch.float32}


@pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs a C++ compiler")
def test_whole_blocks_compile_once_for_all_sizes(device):
    model = small_model("t5-1.1").to(device)
    batches = [random_examples(*size) for size in [(8, 40), (1, 5), (33, 20), (5, 170)]]
    torch._dynamo.reset()
    counters = torch._dynamo.utils.counters
    counters.clear()
    for examples in batches:
        assert_same(fast(model, examples, compile=True), fast(model, examples))
    assert counters["stats"]["unique_graphs"] == 2 and not counters["graph_break"]
    assert blocks._compiled().get_compiler_config()["triton.cudagraphs"] is False


def test_adafactor_equals_that_of_transformers_and_takes_up_its_state(device, monkeypatch):
    monkeypatch.setattr(adafactor, "_CACHED_ELEMENTS", 5000)
    ours, stock = (small_model().to(device) for _ in range(2))
    gradient = Gradient(ours, "fp32", 0.0, RunSettings(precision="fp32"))
    start = [weight.detach().clone() for weight in ours.parameters()]
    reference = Adafactor(stock.parameters(), 0.01, scale_parameter=False, relative_step=False)
    optimizer = make_optimizer("adafactor", ours.parameters(), 0.01)
    for step in range(8):
        if step == 5:
            optimizer = make_optimizer("adafactor", ours.parameters(), 0.01)
            restore_optimizer(optimizer, ours, optimizer_state(reference, stock))
        gradient.compute(gradient.prepare(random_examples(1 + step)), 0)
        for weight, twin in zip(ours.parameters(), stock.parameters(), strict=True):
            # Gradients that grow make the update long enough to be clipped.
            twin.grad = weight.grad.mul_(10.0 ** (step % 3)).clone()
        optimizer.step()
        reference.step()
    for weight, twin, first in zip(ours.parameters(), stock.parameters(), start, strict=True):
        assert (weight - twin).norm() <= 2e-5 * (twin - first).norm()
    assert len(optimizer._stacks) == len({weight.shape for weight in start})


def test_a_step_reads_no_value_back_from_the_device(device):
    class Operators(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
            seen[operator] = bool(waits & set(operator.tags))
            return operator(*args, **(kwargs or {}))

    model, seen = small_model().to(device), {}
    gradient = Gradient(model, "fp32", 0.0, RunSettings())
    batch = gradient.prepare(random_examples(8))
    with Operators():
        gradient.compute(batch, 0)
        make_optimizer("adafactor", model.parameters(), 1e-3).step()
    assert len(seen) > 20 and not [operator for operator, waits in seen.items() if waits]


def test_the_loop_waits_only_to_log(device, offline_t5, offline_data, tmp_path, monkeypatch):
    real, waits = TrainingLog.flush, []

    def counting(self, step):
        waits.append(step)
        return real(self, step)

    def train(between):
        monkeypatch.setitem(training._STEPS_BETWEEN_WAITS, device, between)
        settings = PretrainSettings(max_steps=9, batch_size=2, eval_every=6, eval_instances=1)
        run, out = RunSettings(device=device, precision="fp32"), tmp_path / str(between)
        model = pretrain(offline_t5, offline_data, out, settings, run=run)
        return model, {row["step"]: row["loss"] for row in json_lines(out / "metrics.jsonl")}

    each_model, each_losses = train(1)
    monkeypatch.setattr(TrainingLog, "flush", counting)
    model, losses = train(4)
    assert waits == [4, 6, 8, 9] and losses == pytest.approx(each_losses, rel=1e-4)
    assert device == "cuda" or same_weights(model, each_model)
