"""`make bench-gpu`: a random t5-base beside the baseline. It needs no network and no corpus.

With the CPU as the device, a tiny model goes through the same code, and the test then skips.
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
from step_trainer import PretrainSettings, RunSettings
from step_trainer.hardware import DTYPES, choose_device, is_native

DEVICE = choose_device(os.environ.get("STEP_TEST_DEVICE", "auto"))
ON_GPU = DEVICE.type == "cuda"
TINY = T5Config(
    d_model=32, d_kv=8, d_ff=64, num_layers=1, num_heads=2, vocab_size=512, decoder_start_token_id=0
)
CONFIG, STEPS, BASELINE_STEPS = (comparison.T5_BASE, 100, 8) if ON_GPU else (TINY, 2, 2)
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


def peak_flops(precision):
    """What the device reaches on one large matrix multiplication."""
    from torch.utils.benchmark import Timer

    size = 8192 if ON_GPU else 128
    matrix = torch.randn(size, size, device=DEVICE, dtype=DTYPES[precision])
    timer = Timer("m @ m", globals={"m": matrix}, num_threads=torch.get_num_threads())
    return 2 * size**3 / timer.timeit(10).mean


@pytest.mark.parametrize(
    ("precision", "preset", "compiled", "target"),
    [
        ("fp32", "11gb", False, 4),
        ("bf16", "auto", False, 9),
        ("fp16", "11gb", False, 9),
        ("bf16", "auto", True, 9),
    ],
)
def test_pretraining_beside_the_baseline(instances, baseline, precision, preset, compiled, target):
    if ON_GPU and not is_native(precision, DEVICE):
        pytest.skip(f"this card has no {precision}")
    if compiled and not ON_GPU:
        pytest.skip("tests/gpu compiles on the CPU")
    batches = comparison.yardstick_batches(comparison.read_examples(instances), STEPS)
    run = RunSettings(precision=precision, preset=preset, compile=compiled)
    with capped(CAP_BYTES if preset == "11gb" else 1e15) if ON_GPU else nullcontext():
        with DEVICE:
            model = comparison.bare_model(T5ForConditionalGeneration(CONFIG))
        # As in a real run, the timed batches are new: whatever a new shape costs is counted.
        timed = batches[1:]
        rate = comparison.trainer_rate(model, timed, batches[:1], run, LONGEST)
        peak = torch.cuda.max_memory_reserved()
    examples = [example for batch in timed for example in batch]
    flops = (
        rate
        * sum(comparison.model_flops(model.t5, example) for example in examples)
        / len(examples)
    )
    print(
        f"\n{torch.cuda.get_device_name() if ON_GPU else 'cpu'}, {precision}, preset {preset}"
        f"{', compiled' if compiled else ''}: {rate:.1f} instances/s, peak {peak / 1e9:.2f} GB, "
        f"model FLOP utilisation {flops / peak_flops(precision):.0%}, "
        f"{rate / baseline:.1f} times the baseline's {baseline}"
    )
    if not ON_GPU:
        pytest.skip("the code ran, but its targets are for a GPU")
    assert rate / baseline >= target
    if preset == "11gb":
        assert peak < 9.5e9


def test_large_batches(instances):
    """By the fast recipe's optimizer and without dropout, as `step-base` was made."""
    examples = comparison.read_examples(instances)
    generator = random.Random(0)
    batches = [generator.sample(examples, 512 if ON_GPU else 4) for _ in range(2 + STEPS // 4)]
    with DEVICE:
        model = comparison.bare_model(T5ForConditionalGeneration(CONFIG))
    settings = PretrainSettings(recipe="fast")
    run = RunSettings(data_workers=2)
    rate = comparison.trainer_rate(model, batches[1:], batches[:1], run, LONGEST, settings)
    print(f"\nbatches of {len(batches[0])}: {rate:.1f} instances/s")
    if not ON_GPU:
        pytest.skip("the code ran, but its figure is for a GPU")
