"""Cards that are short of memory or have the wrong driver, with torch's answers stood in for."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from step_datagen import StepError
from step_trainer import (
    FinetuneSettings,
    Model,
    PretrainSettings,
    RunSettings,
    finetune,
    hardware,
    load,
    pretrain,
)
from step_trainer.accumulation import Gradient
from step_trainer.budget import Budget
from step_trainer.decoding import predicting
from step_trainer.formats.model_card import ModelCard
from step_trainer.preparing import choose_trained
from step_trainer.scoring import score_held_out
from step_trainer.t5.packed import PackedT5
from tests.trainer.families import random_network
from tests.trainer.gradients import assert_same, fast
from tests.trainer.small_models import VOCABULARY, random_examples, same_weights, small_model

LINES = [f"{'word ' * count}." for count in range(7)]
FAILURES = [
    (torch.OutOfMemoryError, "CUDA out of memory. Tried to allocate 20.00 MiB"),
    (torch.AcceleratorError, "CUDA error: out of memory\nCUDA kernel errors might be reported"),
    (RuntimeError, "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    (RuntimeError, "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
    (RuntimeError, "DefaultCPUAllocator: not enough memory: you tried to allocate 8 bytes."),
]


def with_room_for(monkeypatch, method, most, kind=torch.OutOfMemoryError, message=""):
    real = getattr(PackedT5, method)

    def within_memory(self, micro, *rest):
        if len(micro.source.real) > most:
            raise kind(message)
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


@pytest.mark.parametrize(("kind", "message"), FAILURES)
def test_each_failure_to_allocate_makes_the_batch_smaller(monkeypatch, kind, message):
    model, examples = small_model(), random_examples(6)
    gradient, outputs = fast(model, examples), model.predict_ids(examples, max_tokens=2)
    for method in "train_on", "decoder":
        with_room_for(monkeypatch, method, 2, kind, message)
    assert_same(fast(model, examples), gradient)
    assert model.predict_ids(examples, max_tokens=2) == outputs


def test_the_cpu_s_own_failure_is_handled_and_another_error_is_not(monkeypatch):
    with pytest.raises(StepError, match="while trying"), hardware.reporting_out_of_memory("trying"):
        torch.empty(1 << 60, dtype=torch.uint8)
    with_room_for(monkeypatch, "train_on", 2, torch.AcceleratorError, "CUDA error: misaligned")
    with pytest.raises(torch.AcceleratorError):
        fast(small_model(), random_examples(6))


@pytest.mark.parametrize("method", ["prepare", "share_budget", "release"])
def test_a_failure_outside_a_micro_batch_gives_a_message(
    plain_model, data, tmp_path, monkeypatch, method
):
    def fail(*_):
        raise torch.AcceleratorError("CUDA error: out of memory")

    monkeypatch.setattr(Gradient, method, fail)
    settings = PretrainSettings(max_steps=1, batch_size=1, eval_instances=0)
    with pytest.raises(StepError, match="out of memory while pre-training"):
        pretrain(plain_model, data["step"], tmp_path, settings)
    monkeypatch.setattr(torch.cuda, "mem_get_info", fail)
    with pytest.raises(StepError, match="out of memory while opening cuda"):
        hardware.tensor_memory(torch.device("cuda"), "auto")


class Allocations(TorchDispatchMode):
    """The bytes of all results that are no views."""

    total = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and not operator.is_view:
            self.total += result.nbytes
        return result


@pytest.mark.parametrize("embeddings", ["frozen", "trained"])
def test_saving_in_mid_run_copies_no_weights(plain_model, tmp_path, embeddings):
    model = plain_model.copy()
    choose_trained(model, embeddings)
    model.save(tmp_path / "apart")
    Gradient(model, "fp32", 0.0, RunSettings())
    with Allocations() as allocations:
        model.save(tmp_path / "flat")
    assert allocations.total < 1000
    apart, flat = ((tmp_path / name / "model.safetensors") for name in ("apart", "flat"))
    assert flat.read_bytes() == apart.read_bytes()
    assert same_weights(load(tmp_path / "flat", "cpu"), model)


def test_an_update_that_runs_out_of_memory_gives_a_message(plain_model, monkeypatch):
    def step(self):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(torch.optim.AdamW, "step", step)
    with pytest.raises(StepError, match="out of memory while updating the weights"):
        finetune(plain_model, [("a", "b")], FinetuneSettings(recipe="paper", optimizer="adamw"))


def test_decoding_within_a_run_keeps_to_its_preset(plain_model, monkeypatch):
    rooms, real = [], predicting.decoding_batches
    monkeypatch.setattr(predicting, "decoding_batches", lambda *a: rooms.append(a[-1]) or real(*a))
    for preset in "11gb", "80gb":
        pairs, run = [("a", "b")], RunSettings(preset=preset, device="cpu")
        finetune(plain_model, pairs, FinetuneSettings(epochs=1), dev=pairs, run=run)
    # After the epoch, and for the final score.
    assert rooms == pytest.approx([0.8 * size / 3 for size in (11e9, 11e9, 80e9, 80e9)], rel=0.01)


@pytest.mark.parametrize(
    ("preset", "fraction", "gigabytes"),
    [("auto", 1, 14), ("24gb", 1, 14), ("11gb", 1, 11), ("auto", 0.25, 6)],
)
def test_the_budget_follows_the_free_memory(monkeypatch, preset, fraction, gigabytes):
    monkeypatch.setattr(torch.cuda, "get_per_process_memory_fraction", lambda device: fraction)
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


@pytest.fixture
def cudnn_allowed(monkeypatch):
    """For each call of fused attention, whether it could have gone to cuDNN."""
    allowed, real = [], torch.nn.functional.scaled_dot_product_attention

    def attention(*arguments, **options):
        allowed.append(torch.backends.cuda.cudnn_sdp_enabled())
        return real(*arguments, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", attention)
    return allowed


@pytest.mark.parametrize(
    ("setting", "is_in_force"),
    [
        (hardware.without_cudnn_attention, lambda: not torch.backends.cuda.cudnn_sdp_enabled()),
        (lambda: hardware.allowing_tf32(True), lambda: torch.backends.cuda.matmul.allow_tf32),
    ],
)
def test_a_flag_of_the_process_holds_until_the_last_thread_leaves(setting, is_in_force):
    first, second = setting(), setting()
    with ThreadPoolExecutor(1) as other_thread:
        first.__enter__()
        other_thread.submit(second.__enter__).result()
        first.__exit__(None, None, None)
        held = is_in_force()
        other_thread.submit(second.__exit__, None, None, None).result()
    assert held and not is_in_force()


def test_attention_never_goes_to_cudnn(plain_model, cudnn_allowed):
    plain_model.predict(["a"], max_tokens=2)
    assert set(cudnn_allowed) == {False} and torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize("family", ["llama", "bart", "t5 with LoRA"])
def test_nor_does_that_of_stock_models_or_of_a_recomputation(plain_model, cudnn_allowed, family):
    if family == "t5 with LoRA":
        model = plain_model.copy()
        choose_trained(model, "auto", lora_rank=2)
    else:
        model = Model(random_network(family, vocab_size=VOCABULARY), None, {}, ModelCard())
    examples, calls = random_examples(2, longest=5, rules=False), {}
    for checkpointing in "never", "always":
        gradient = Gradient(model, "fp32", 0.0, RunSettings(activation_checkpointing=checkpointing))
        batch, before = gradient.prepare(examples), len(cudnn_allowed)
        gradient.compute(batch, 0)
        calls[checkpointing] = len(cudnn_allowed) - before
    assert calls["always"] == 2 * calls["never"] > 0
    model.predict_ids(examples, max_tokens=2)
    score_held_out(model, examples, torch.float32, gradient.budget)
    assert set(cudnn_allowed) == {False} and torch.backends.cuda.cudnn_sdp_enabled()
