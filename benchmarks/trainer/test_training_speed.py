import pytest
import torch

from benchmarks.trainer import comparison
from step_trainer import RunSettings
from step_trainer.hardware import has_bf16

MODEL, STEPS = "google-t5/t5-small", 1


@pytest.fixture(scope="module")
def yardstick(instances_file):
    return comparison.yardstick_rate(instances_file, MODEL, STEPS)


@pytest.mark.parametrize(("precision", "target"), [("fp32", 2), ("bf16", 5)])
def test_pretraining_beside_the_yardstick(benchmark, instances_file, yardstick, precision, target):
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if precision == "bf16" and not has_bf16(device):
        pytest.skip("this hardware has no bf16 instructions")
    batches = comparison.yardstick_batches(comparison.read_examples(instances_file), STEPS)
    model = comparison.bare_model(MODEL).to(device)
    arguments = model, batches[1:], batches[:1], RunSettings(precision=precision)
    rate = benchmark.pedantic(comparison.trainer_rate, arguments, rounds=1)
    benchmark.extra_info.update(instances_per_second=rate, yardstick=yardstick)
    print(f"\n{precision}: {rate:.2f} instances/s, yardstick {yardstick}, {rate / yardstick:.2f}x")
    assert rate / yardstick >= target
