"""Running out of memory for real, and t5-base within 11 GB."""

import gc
import re
import resource
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import torch
from torch._subclasses import FakeTensorMode
from transformers import LlamaConfig, LlamaForCausalLM, T5ForConditionalGeneration

from benchmarks.trainer.comparison import T5_BASE, bare_model
from benchmarks.trainer.gpu_memory import CAP_BYTES, capped
from benchmarks.trainer.live_tensors import LiveTensors
from step_trainer import RunSettings
from step_trainer.accumulation import Gradient
from step_trainer.data.cutting import example_of_lengths
from step_trainer.data.examples import EncodedExample
from step_trainer.optimizers import make_optimizer
from step_trainer.preparing import choose_trained
from step_trainer.t5 import kernels, sparse_relu
from tests.trainer.gradients import assert_same, fast, gradients_of
from tests.trainer.small_models import small_model

# The model's kind, the batch, and the longest source and target: the limits, or those of EWT.
OBJECTIVES = {
    "step": ("step", 80, 20 + 91, 180),
    "simple-step": ("simple-step", 30, 92, 712),
    "dep-parse": ("dep-parse", 48, 92, 385),
    "denoise": ("dep-parse", 50, 80, 20),
    "a target of 2048 tokens": ("simple-step", 30, 92, 2048),
}


@contextmanager
def with_room_for(size, device):
    if device == "cuda":
        torch.cuda.empty_cache()
        with capped(torch.cuda.memory_reserved() + size):
            yield
        return
    if sys.platform != "linux":
        pytest.skip("only Linux limits the memory of a process")
    held = 1024 * int(re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    before = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (held + size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


@pytest.mark.parametrize("has_run_before", [False, True])
def test_a_step_that_runs_out_of_memory_is_repeated_in_smaller_parts(device, has_run_before):
    """On a GPU, that is in the first pass or else while a graph is being recorded."""
    model = small_model("t5-1.1", num_layers=1, num_decoder_layers=1, d_model=8, d_ff=8192)
    model = model.to(device)
    # Among equal tokens attention has nothing to choose, and its gradient is only rounding noise.
    example = EncodedExample((), range(2, 42), range(22, 62))
    expected = fast(model, [example])
    gradient = Gradient(model, "fp32", 0.0, RunSettings(precision="fp32"))
    if has_run_before:
        gradient.compute(gradient.prepare([example]), 0)
    batch = gradient.prepare([example] * 64)
    with with_room_for(300_000_000, device):
        gradient.compute(batch, 0)
    assert gradient.budget_halvings
    assert_same((gradient.loss.item(), gradients_of(model)), expected, tolerance=1e-3)


def worst_step(make_model, device, batch_size, *lengths):
    """The peak in bytes. On the CPU it adds up the live tensors, which have sizes and no values."""
    gc.collect()
    with ExitStack() as stack:
        on_cpu = device == "cpu"
        stack.enter_context(
            FakeTensorMode(allow_non_fake_inputs=True) if on_cpu else capped(CAP_BYTES)
        )
        model = make_model()
        tensors = on_cpu and stack.enter_context(LiveTensors(*model.parameters()))
        gradient = Gradient(model, "fp32", None, RunSettings(preset="11gb", precision="fp32"))
        batch = gradient.prepare([example_of_lengths(*lengths)] * batch_size)
        # The other micro-batches are the same again, or smaller.
        gradient.compute(batch._replace(parts=batch.parts[:1]), seed=0)
        make_optimizer("adafactor", model.parameters(), 3e-4).step()
        peak = tensors.peak if on_cpu else torch.cuda.max_memory_reserved()
    print(f"\n{peak / 1e9:.2f} GB for {len(batch.parts[0][0].examples)} instances of {lengths}")
    assert not gradient.budget_halvings
    return peak


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_the_worst_step_of_t5_base_fits_in_11_gb(device, monkeypatch, objective):
    monkeypatch.setitem(kernels.LOGIT_ROWS, "cpu", kernels.LOGIT_ROWS["cuda"])
    monkeypatch.setattr(kernels, "dropout", lambda x, rate: torch.native_dropout(x, rate, True)[0])
    monkeypatch.setattr(sparse_relu, "is_eager_on_cpu", lambda tensor: False)
    if device == "cpu":  # A GPU's fused norm keeps only its input, as this one does.
        monkeypatch.setattr(torch, "rms_norm", lambda x, *rest: torch.layer_norm(x, *rest[:2]))
    kind, *sizes = OBJECTIVES[objective]

    def t5_base():
        with torch.device(device):
            return bare_model(T5ForConditionalGeneration(T5_BASE), kind)

    assert 2e9 < worst_step(t5_base, device, *sizes) < 9.5e9


def test_a_billion_parameters_fit_in_11_gb_with_lora(device, monkeypatch):
    monkeypatch.setattr("step_trainer.preparing.fingerprint_of", lambda network: "random")
    sizes = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}
    heads = {"num_attention_heads": 32, "num_key_value_heads": 8}
    config = LlamaConfig(vocab_size=128256, tie_word_embeddings=True, **sizes, **heads)

    def llama():
        with torch.device(device):
            model = bare_model(LlamaForCausalLM(config))
        assert model.network.num_parameters() > 1.2e9
        model.weights_path = "anywhere"
        choose_trained(model, "auto", lora_rank=16)
        return model

    assert 5e9 < worst_step(llama, device, *OBJECTIVES["step"][1:]) < 9.5e9
