"""Train a random t5-base within 11 GB, beside the yardstick. Needs no network.

step-datagen show DIR --json --limit 20000 > instances.jsonl
python -m benchmarks.trainer.gpu instances.jsonl
"""

import argparse
import gc
import json
import tempfile
import time

import torch
from transformers import T5ForConditionalGeneration

from benchmarks.trainer import comparison
from benchmarks.trainer.live_tensors import LiveTensors
from step_trainer import RunSettings
from step_trainer.backbones.hardware import choose_device, choose_precision

CAP_BYTES = 11e9
# The cap holds torch's allocator only, and the CUDA context lives outside it.
CONTEXT_BYTES = 0.5e9


def measure(path, config, steps, precision="auto"):
    device = choose_device("auto")
    on_gpu = device.type == "cuda"
    if on_gpu:
        total = torch.cuda.get_device_properties(device).total_memory
        torch.cuda.set_per_process_memory_fraction(min(1.0, (CAP_BYTES - CONTEXT_BYTES) / total))
    examples = comparison.read_examples(path)
    batches = comparison.yardstick_batches(examples, steps)
    longest = (
        max(len(e.rule_ids) + len(e.source_ids) for e in examples),
        max(len(e.target_ids) for e in examples),
    )
    run = RunSettings(preset="11gb", precision=choose_precision(precision, device))
    t5 = T5ForConditionalGeneration(config)
    with tempfile.TemporaryDirectory() as folder:
        t5.save_pretrained(folder)
        try:
            yardstick = comparison.yardstick_rate(path, folder, steps)
        except torch.OutOfMemoryError:
            yardstick = None
    gc.collect()
    model = comparison.bare_model(t5).to(device)
    if on_gpu:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()

    rate = comparison.trainer_rate(model, batches, run, longest)
    if on_gpu:
        peak = torch.cuda.max_memory_reserved()
    else:
        with LiveTensors(*model.parameters()) as tensors:
            comparison.trainer_rate(model, batches[:2], run, longest)
        peak = tensors.peak
    # The profiler slows the host, so the busy time is set against the run without it.
    busy = _busy_seconds(lambda: comparison.trainer_rate(model, batches[:6], run), on_gpu)
    return {
        "device": torch.cuda.get_device_name(device) if on_gpu else "cpu",
        "precision": run.precision,
        "peak_memory_gb": round(peak / 1e9, 3),
        "instances_per_second": round(rate, 2),
        "utilisation": round(busy * rate / sum(map(len, batches[:6])), 2),
        "yardstick_instances_per_second": yardstick or "out of memory",
        "ratio": yardstick and round(rate / yardstick, 2),
    }


def _busy_seconds(work, on_gpu):
    """The time for which `work` keeps the GPU, or the average CPU thread, busy."""
    if not on_gpu:
        start = time.process_time()
        work()
        return (time.process_time() - start) / torch.get_num_threads()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        work()
    kernels = (e for e in profile.events() if e.device_type == torch.autograd.DeviceType.CUDA)
    return sum(kernel.time_range.elapsed_us() for kernel in kernels) / 1e6


def main(argv=None, config=comparison.T5_BASE):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("instances", help="step instances, as `step-datagen show --json` prints")
    parser.add_argument("--steps", type=int, default=30, help="timed steps (default: 30)")
    parser.add_argument("--precision", choices=["auto", "fp32", "bf16"], default="auto")
    flags = parser.parse_args(argv)
    print(json.dumps(measure(flags.instances, config, flags.steps, flags.precision), indent=2))


if __name__ == "__main__":
    main()
