"""`--precision fp16`: its headroom, its loss scale, and steps that overflow."""

import json

import pytest
import torch

from step_datagen import StepError
from step_trainer import FinetuneSettings, RunSettings, finetune, loss_scale
from step_trainer.accumulation import Gradient
from step_trainer.formats.checkpoint_folder import checkpoints_in
from step_trainer.loss_scale import Diverged
from tests.trainer.gradients import assert_same, fast, gradients_of
from tests.trainer.small_models import random_examples, same_weights, small_model

PAIRS = [("the cat saw a dog", "a dog was seen"), ("the man ate it", "it was eaten")]


def with_residuals_of(size, model):
    """The model, with the layers that write to the residual stream multiplied by `size`."""
    for name, weight in model.named_parameters():
        if name.endswith((".o.weight", ".wo.weight")):
            weight.data.mul_(size)
    return model


@pytest.mark.parametrize("architecture", ["t5", "t5-1.1"])
@pytest.mark.parametrize("size", [1, 50_000])
def test_the_gradient_is_near_that_of_fp32_even_where_layers_exceed_fp16(
    device, architecture, size
):
    model = with_residuals_of(size, small_model(architecture)).to(device)
    exact, rounded = fast(model, random_examples(24)), fast(model, random_examples(24), "fp16")
    assert rounded[0] == pytest.approx(exact[0], rel=1e-3) and rounded[0] != exact[0]
    exact, rounded = (
        torch.cat([*map(torch.ravel, found[1].values())]) for found in (exact, rounded)
    )
    assert (rounded - exact).norm() < 0.03 * exact.norm()


def test_a_step_that_overflows_is_repeated_at_a_lower_scale(device):
    model, examples = small_model("t5-1.1").to(device), random_examples(8)
    expected = fast(model, examples, "fp16", dropout=0.1)
    gradient = Gradient(model, "fp16", 0.1, RunSettings())
    gradient.loss_scale.value = 2.0**30
    gradient.compute(gradient.prepare(examples), 0)
    assert 2**10 < gradient.loss_scale.value < 2**24
    assert_same((gradient.loss.item(), gradients_of(model)), expected, tolerance=0.01)


def test_an_overflow_that_no_scale_cures_ends_the_run(device):
    with pytest.raises(Diverged, match="overflows in fp16"):
        fast(with_residuals_of(1e7, small_model()).to(device), random_examples(2), "fp16")


def test_a_run_survives_overflows_and_resumes_with_its_scale(
    device, offline_t5, tmp_path, monkeypatch
):
    monkeypatch.setattr(loss_scale, "_STEPS_BETWEEN_DOUBLINGS", 1)
    run = RunSettings(device=device, precision="fp16", keep=1)

    def tune(out, epochs):
        settings = FinetuneSettings(recipe="paper", epochs=epochs)
        model = finetune(offline_t5, PAIRS, settings, out=tmp_path / out, run=run)
        state = json.loads((checkpoints_in(tmp_path / out)[-1] / "resume.json").read_text())
        return model, state["loss_scale"]

    assert tune("resumed", 2)[1] == 4 * loss_scale.FIRST_SCALE
    assert tune("resumed", 3)[1] == 8 * loss_scale.FIRST_SCALE
    (resumed, scale), (whole, its_scale) = tune("resumed", 12), tune("whole", 12)
    assert scale == its_scale < loss_scale._LARGEST_SCALE
    assert all(weight.isfinite().all() for weight in resumed.parameters())
    assert device == "cuda" or same_weights(resumed, whole)


def test_it_is_refused_for_lora(device, offline_t5):
    run = RunSettings(device=device, precision="fp16")
    with pytest.raises(StepError, match="only for T5 without LoRA"):
        finetune(offline_t5, PAIRS, FinetuneSettings(lora_rank=2), run=run)
