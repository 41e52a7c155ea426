"""A fine-tuning step of t5-small on one core in fp32, by processor time."""

import random
import time
from collections import defaultdict
from statistics import median
from unittest import mock

import pytest
import torch

from benchmarks.trainer.comparison import model_flops
from step_trainer import RunSettings, load, read_pairs
from step_trainer.accumulation import Gradient
from step_trainer.data.examples import EncodedExample
from step_trainer.optimizers import make_optimizer
from step_trainer.preparing import choose_trained
from step_trainer.t5 import sparse_relu

PAIRS, SIZE = 16, 2048


@pytest.fixture
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def seconds(work, *arguments):
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def peak_flops():
    """One large product, in the faster of torch's two libraries for it."""
    matrix = torch.randn(SIZE, SIZE)
    times = [seconds(torch.mm, matrix, matrix)]
    if hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        onednn = torch.ops.mkldnn._linear_pointwise
        times.append(seconds(onednn, matrix, matrix, None, "none", [], ""))
    return 2 * SIZE**3 / min(times)


def test_a_step_beside_the_peak_and_beside_dense_products(shared, one_thread):
    model = load("google-t5/t5-small", "cpu")
    choose_trained(model, "frozen")
    optimizer = make_optimizer("scaled-adam", model.parameters(), 3e-4)
    gradient = Gradient(model, "fp32", 0.1, RunSettings(precision="fp32"))

    def batch_of(file):
        pairs = random.Random(0).sample(read_pairs(file), PAIRS)
        return [EncodedExample((), *map(model.codec.encode, pair)) for pair in pairs]

    def step(examples):
        gradient.compute(gradient.prepare(examples), 0)
        optimizer.step()

    batches = list(map(batch_of, sorted(shared.glob("data/tasks/*/train.tsv"))))
    step(max(batches, key=lambda batch: sum(len(example.source_ids) for example in batch)))
    spent, peaks = defaultdict(float), []
    for batch in batches:
        spent["ours"] += seconds(step, batch)
        peaks.append(peak_flops())
        with mock.patch.object(sparse_relu, "_MOST_ACTIVE_SHARE", -1):
            spent["dense"] += seconds(step, batch)
    flops = sum(model_flops(model.network, example) for batch in batches for example in batch)
    share = {name: flops / spent[name] / median(peaks) for name in spent}
    gain = spent["dense"] / spent["ours"]
    print(
        f"\n{spent['ours'] / len(batches):.2f} s a step, {gain:.2f} times as fast as with dense "
        f"products. Counting the arithmetic that it skips, it runs at {share['ours']:.0%} of the "
        f"peak of {median(peaks) / 1e9:.0f} GFLOP/s, and the dense step at {share['dense']:.0%}."
    )
    assert share["ours"] >= 0.55
    assert gain >= 1.1
