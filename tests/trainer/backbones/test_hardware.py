"""Cards that are short of memory or have the wrong driver, with torch's answers stood in for."""

import pytest
import torch

from step_datagen import StepError
from step_trainer import FinetuneSettings, RunSettings, finetune
from step_trainer.backbones import decoding, hardware
from step_trainer.backbones.t5.packed_t5 import PackedT5
from step_trainer.loop.budget import Budget
from step_trainer.loop.scoring import score_held_out
from tests.trainer.small_models import random_examples, small_model

LINES = [f"{'word ' * count}." for count in range(7)]


def with_room_for(monkeypatch, method, most):
    real = getattr(PackedT5, method)

    def within_memory(self, micro, *rest):
        if len(micro.source.real) > most:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return real(self, micro, *rest)

    monkeypatch.setattr(PackedT5, method, within_memory)


@pytest.mark.parametrize("beams", [1, 2])
def test_decoding_goes_on_in_smaller_batches(plain_model, monkeypatch, beams):
    expected = plain_model.predict(LINES, max_tokens=4, beams=beams)
    with_room_for(monkeypatch, "decoder", 2)
    assert plain_model.predict(LINES, max_tokens=4, beams=beams) == expected
    with_room_for(monkeypatch, "decoder", 0)
    with pytest.raises(StepError, match="out of memory while decoding a single input"):
        plain_model.predict(LINES)


def test_scoring_goes_on_in_smaller_batches(monkeypatch):
    model = small_model()
    scored = (
        model,
        random_examples(9),
        torch.float32,
        Budget.of(model, torch.float32, RunSettings()),
    )
    expected = score_held_out(*scored)
    with_room_for(monkeypatch, "logits", 2)
    assert score_held_out(*scored) == pytest.approx(expected)


def test_an_update_that_runs_out_of_memory_gives_a_message(plain_model, monkeypatch):
    def step(self):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(torch.optim.AdamW, "step", step)
    with pytest.raises(StepError, match="out of memory while updating the weights"):
        finetune(plain_model, [("a", "b")], FinetuneSettings(epochs=1, optimizer="adamw"))


def test_decoding_within_a_run_keeps_to_its_preset(plain_model, monkeypatch):
    rooms, real = [], decoding.decoding_batches
    monkeypatch.setattr(decoding, "decoding_batches", lambda *a: rooms.append(a[-1]) or real(*a))
    for preset in "11gb", "80gb":
        pairs, run = [("a", "b")], RunSettings(preset=preset, device="cpu")
        finetune(plain_model, pairs, FinetuneSettings(epochs=1), dev=pairs, run=run)
    assert rooms == pytest.approx([0.8 * 11e9 / 3, 0.8 * 80e9 / 3], rel=0.01)


@pytest.mark.parametrize(("preset", "gigabytes"), [("auto", 14), ("24gb", 14), ("11gb", 11)])
def test_the_budget_follows_the_free_memory(monkeypatch, preset, gigabytes):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (10 * 2**30, 24 * 2**30))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: 4 * 2**30)
    assert hardware.tensor_memory(torch.device("cuda"), preset) == pytest.approx(0.8e9 * gigabytes)


def test_a_driver_that_is_too_old_is_named(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert hardware.choose_device("auto").type == "cpu"
    assert "driver is probably too old" in caplog.text
    with pytest.raises(StepError, match=r"--device cuda: .*driver is probably too old"):
        hardware.choose_device("cuda")


def test_attention_never_goes_to_cudnn(plain_model, monkeypatch):
    allowed, real = set(), torch.nn.functional.scaled_dot_product_attention

    def attention(*arguments, **options):
        allowed.add(torch.backends.cuda.cudnn_sdp_enabled())
        return real(*arguments, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", attention)
    plain_model.predict(["a"], max_tokens=2)
    assert allowed == {False} and torch.backends.cuda.cudnn_sdp_enabled()
