import dataclasses

import pytest
import torch

from benchmarks.trainer.live_tensors import LiveTensors
from step_trainer import RunSettings
from step_trainer.accumulation import Gradient
from step_trainer.budget import Budget, fixed_bytes
from step_trainer.data.cutting import example_of_lengths
from step_trainer.optimizers import make_optimizer
from tests.trainer.small_models import random_examples, small_model


def test_live_tensors_counts_what_is_alive_at_once():
    with LiveTensors() as tensors:
        for _ in range(3):
            torch.zeros(1000).view(10, 100) + 1
    assert tensors.peak == 8000


@pytest.mark.parametrize("architecture", ["t5", "t5-1.1"])
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize(
    ("examples", "checkpointing"),
    [
        (random_examples(40, longest=20), "never"),
        ([example_of_lengths(20, 300)], "never"),
        ([example_of_lengths(200, 2)] * 2, "always"),
    ],
)
def test_the_model_of_memory_is_a_near_upper_bound(
    architecture, precision, examples, checkpointing
):
    model = small_model(architecture, num_layers=4, num_decoder_layers=4)
    with LiveTensors(*model.parameters()) as tensors:
        run = RunSettings(preset="80gb", activation_checkpointing=checkpointing)
        gradient = Gradient(model, precision, 0.1, run)
        batch = gradient.prepare(examples)
        gradient.compute(batch, 0)
        make_optimizer("adafactor", model.parameters(), 1e-3).step()
    ((plan, _),) = batch.parts
    backbone = gradient.budget.backbone
    estimate = fixed_bytes(model, backbone) + backbone.activation_bytes(plan.shape, plan.recompute)
    assert 0.6 * estimate < tensors.peak <= estimate


def test_a_cut_loses_nothing_and_recomputes_only_what_does_not_fit():
    budget = Budget.of(small_model(), torch.float32, RunSettings())
    budget = dataclasses.replace(budget, activation_bytes=5e6)
    examples = [*random_examples(50), example_of_lengths(50, 400)]
    first, *others = budget.plan(examples)
    assert (first.examples, first.recompute) == (examples[-1:], True)
    assert sorted(e for plan in others for e in plan.examples) == sorted(examples[:-1])
    for plan in others:
        assert not plan.recompute and budget.backbone.activation_bytes(plan.shape, False) <= 5e6
