"""`make bench-gpu`: a random t5-base beside the baseline. It needs no network and no corpus.

With the CPU as the device, the model is tiny and the ratios have no target.
"""

import json
import os
import random
from contextlib import nullcontext

import pytest
import torch
from transformers import T5Config, T5ForConditionalGeneration

from benchmarks.trainer import comparison
from benchmarks.trainer.gpu_memory import CAP_BYTES, capped
from benchmarks.trainer.live_tensors import LiveTensors
from step_trainer import RunSettings
from step_trainer.backbones.hardware import choose_device, has_bf16

DEVICE = choose_device(os.environ.get("STEP_TEST_DEVICE", "auto"))
ON_GPU = DEVICE.type == "cuda"
TINY = T5Config(
    d_model=32, d_kv=8, d_ff=64, num_layers=1, num_heads=2, vocab_size=512, decoder_start_token_id=0
)
CONFIG, STEPS, BASELINE_STEPS = (comparison.T5_BASE, 30, 8) if ON_GPU else (TINY, 2, 2)
LONGEST = 20 + 91, 180


@pytest.fixture(scope="module")
def instances(tmp_path_factory):
    """Random tokens, in about the lengths that `generate` makes of C4."""
    generator, path = random.Random(0), tmp_path_factory.mktemp("instances") / "instances.jsonl"
    with open(path, "w") as file:
        for _ in range(5000):
            while True:
                source = 1 + round(generator.lognormvariate(3.07, 0.6))
                target = round(source * generator.lognormvariate(0.8, 0.5))
                if source <= 91 and 0 < target <= LONGEST[1]:
                    break
            row = {
                "rules": {f"relation {n}": "rev" for n in range(generator.randint(6, 20))},
                "source_ids": generator.choices(range(2, CONFIG.vocab_size), k=source),
                "target_ids": generator.choices(range(2, CONFIG.vocab_size), k=target),
            }
            print(json.dumps(row), file=file)
    return path


@pytest.fixture(scope="module")
def baseline(instances, tmp_path_factory):
    folder = tmp_path_factory.mktemp("t5")
    T5ForConditionalGeneration(CONFIG).save_pretrained(folder)
    return comparison.yardstick_rate(instances, folder, BASELINE_STEPS)


def model_flops(t5, example):
    """The matrix multiplications that an example needs, forward and backward, without padding."""

    def weights(stack, part=""):
        blocks = stack.block.named_parameters()
        return sum(w.numel() for name, w in blocks if w.dim() == 2 and part in name)

    (source, target), config = example.lengths(), t5.config
    from_source = 2 * weights(t5.decoder, "EncDecAttention.k")
    linear = source * (weights(t5.encoder) + from_source)
    linear += target * (weights(t5.decoder) - from_source)
    pairs = config.num_layers * source**2 + config.num_decoder_layers * target * (target + source)
    # The output layer is frozen, so it needs no gradient of its own.
    output = target * t5.lm_head.weight.numel()
    return 6 * (linear + 2 * pairs * config.num_heads * config.d_kv) + 4 * output


def peak_flops(precision):
    """What the device reaches on one large matrix multiplication."""
    from torch.utils.benchmark import Timer

    size, dtype = 8192 if ON_GPU else 512, torch.bfloat16 if precision == "bf16" else torch.float32
    matrix = torch.randn(size, size, device=DEVICE, dtype=dtype)
    timer = Timer("m @ m", globals={"m": matrix}, num_threads=torch.get_num_threads())
    return 2 * size**3 / timer.timeit(10).mean


@pytest.mark.parametrize(
    ("precision", "preset", "compiled", "target"),
    [("fp32", "11gb", False, 4), ("bf16", "auto", False, 12), ("bf16", "auto", True, None)],
)
def test_pretraining_beside_the_baseline(instances, baseline, precision, preset, compiled, target):
    if ON_GPU and precision == "bf16" and not has_bf16(DEVICE):
        pytest.skip("this card has no bf16")
    if compiled and not ON_GPU:
        pytest.skip("CUDA graphs need a GPU")
    batches = comparison.yardstick_batches(comparison.read_examples(instances), STEPS)
    run = RunSettings(precision=precision, preset=preset, compile=compiled)
    with capped(CAP_BYTES if preset == "11gb" else 1e15) if ON_GPU else nullcontext():
        with DEVICE:
            model = comparison.bare_model(T5ForConditionalGeneration(CONFIG))
        # Compiled blocks first visit each size twice, to record its graphs.
        timed = batches[1:]
        rate = comparison.trainer_rate(
            model, timed, batches * 2 if compiled else batches[:1], run, LONGEST
        )
        if ON_GPU:
            peak = torch.cuda.max_memory_reserved()
        else:
            with LiveTensors(*model.parameters()) as tensors:
                comparison.trainer_rate(model, timed[:1], batches[:1], run, LONGEST)
            peak = tensors.peak
    examples = [example for batch in timed for example in batch]
    flops = rate * sum(model_flops(model.t5, example) for example in examples) / len(examples)
    print(
        f"\n{torch.cuda.get_device_name() if ON_GPU else 'cpu'}, {precision}, preset {preset}"
        f"{', compiled' * compiled}: {rate:.1f} instances/s, peak {peak / 1e9:.2f} GB, "
        f"model FLOP utilisation {flops / peak_flops(precision):.0%}, "
        f"{rate / baseline:.1f} times the baseline's {baseline}"
    )
    assert preset != "11gb" or peak < 9.5e9
    assert not (ON_GPU and target) or rate / baseline >= target
