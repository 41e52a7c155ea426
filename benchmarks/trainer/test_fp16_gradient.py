"""How far the gradients of the real T5s are from fp32's, in fp16 and in bf16."""

from pathlib import Path

import pytest
import torch
from torch.nn import functional

from step_datagen import read_pairs
from step_trainer import RunSettings, load
from step_trainer.accumulation import Gradient
from step_trainer.data.pairs import EncodedPairs
from step_trainer.preparing import choose_trained

PAIRS = Path(__file__).parents[2] / "examples/passive.tsv"
_LINEAR = functional.linear


def as_tensor_cores_multiply(inputs, weight):
    """Sums in fp32, and a result in the inputs' type. A CPU's own fp16 takes 40 times as long."""
    return _LINEAR(inputs.float(), weight.float()).to(inputs.dtype)


@pytest.mark.parametrize("name", ["google-t5/t5-small", "google-t5/t5-base"])
def test_the_gradient_in_fp16_is_within_3_percent(name, monkeypatch):
    if not torch.cuda.is_available():
        monkeypatch.setattr(functional, "linear", as_tensor_cores_multiply)
    model = load(name)
    choose_trained(model, "auto")
    examples = EncodedPairs(read_pairs(PAIRS), "training", model.encode).examples

    def gradient_in(precision):
        gradient = Gradient(model, precision, 0.0, RunSettings(precision=precision))
        gradient.compute(gradient.prepare(examples), 0)
        return torch.cat([weight.grad.flatten() for weight in model.parameters()])

    exact = gradient_in("fp32")
    errors = {p: float((gradient_in(p) - exact).norm() / exact.norm()) for p in ("fp16", "bf16")}
    print(f"\n{name}: " + ", ".join(f"{p} {error:.2%}" for p, error in errors.items()))
    assert errors["fp16"] < 0.03
