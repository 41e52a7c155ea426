"""What `--preset 11gb` keeps alive on t5-base, in fp32. An estimate for GPUs."""

import pytest
from transformers import T5ForConditionalGeneration

from benchmarks.trainer.comparison import T5_BASE, bare_model
from benchmarks.trainer.live_tensors import LiveTensors
from step_datagen import Instances
from step_trainer import RunSettings
from step_trainer.backbones import kernels
from step_trainer.data.examples import example_of_lengths
from step_trainer.loop.gradient import Gradient
from step_trainer.loop.optimizers import make_optimizer

# The objective, its batch, and the longest source and target. None is EWT's longest.
CASES = {
    "step at the limits": ("step", 80, (20 + 91, 180)),
    "simple-step": ("simple-step", 30, None),
    "dep-parse": ("dep-parse", 48, None),
    "denoise beside a baseline": ("dep-parse", 50, (80, 20)),
    "a target of 2048 tokens": ("simple-step", 30, (92, 2048)),
}


@pytest.fixture(scope="module")
def t5():
    return T5ForConditionalGeneration(T5_BASE)


@pytest.mark.parametrize("case", CASES)
def test_the_worst_step_fits(benchmark, monkeypatch, ewt_instances, t5, case):
    monkeypatch.setitem(kernels.LOGIT_ROWS, "cpu", kernels.LOGIT_ROWS["cuda"])
    kind, batch_size, lengths = CASES[case]
    if lengths is None:
        data = Instances(ewt_instances(kind))
        lengths = data.longest_source, data.longest_target
    model = bare_model(t5, kind)
    model.zero_grad()

    def step():
        with LiveTensors(*model.parameters()) as tensors:
            gradient = Gradient(model, "fp32", None, RunSettings(preset="11gb"))
            batch = gradient.prepare([example_of_lengths(*lengths)] * batch_size)
            # The other micro-batches are the same again, or smaller.
            gradient.compute(batch._replace(parts=batch.parts[:1]), seed=0)
            make_optimizer("adafactor", model.parameters(), 3e-4).step()
        return tensors.peak, batch.parts[0][0]

    peak, cut = benchmark.pedantic(step, rounds=1)
    benchmark.extra_info["peak_gb"] = peak / 1e9
    print(f"\n{case}: {peak / 1e9:.2f} GB, {len(cut.examples)} of {lengths}, {cut.recompute=}")
    assert peak < 9.5e9
