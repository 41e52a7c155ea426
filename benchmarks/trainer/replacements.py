"""Each part that the trainer writes by hand, beside the one of PyTorch or transformers.

    OMP_NUM_THREADS=1 python -m benchmarks.trainer.replacements

A time is the median processor time of a forward and a backward pass, the two sides taking turns.
"""

import time
from statistics import median
from unittest import mock

import torch
from torch.nn import functional
from transformers import T5Config, T5ForConditionalGeneration
from transformers.optimization import Adafactor

from benchmarks.gpu.test_operations import NARROW, Operations
from benchmarks.trainer.comparison import bare_model
from step_trainer import RunSettings
from step_trainer.accumulation import Gradient
from step_trainer.data.micro_batches import collate
from step_trainer.optimizers import make_optimizer
from step_trainer.t5 import kernels
from step_trainer.t5.head_layout import HeadLayout
from step_trainer.t5.weights import T5Weights
from tests.trainer.small_models import random_examples

STOCK = {
    "dropout": functional.dropout,
    "rms_norm": lambda hidden, weight, eps: functional.rms_norm(hidden, weight.shape, weight, eps),
    "reorder": lambda rows, index, *_: functional.embedding(index, rows.flatten(0, -2)),
    "summed_cross_entropy": lambda hidden, weight, labels: functional.cross_entropy(
        (hidden @ weight.T).float(), labels, reduction="sum"
    ),
}


def compare(name, ours, stock, rounds=15):
    seconds = {ours: [], stock: []}
    for work in [ours, stock] * (1 + rounds):
        start = time.process_time()
        work()
        seconds[work].append(time.process_time() - start)
    fast, slow = (median(times[1:]) for times in seconds.values())
    print(f"{name}: {1e3 * fast:.1f} ms, {slow / fast:.1f} times as fast as stock", flush=True)


def both_ways(function, *arguments):
    leaves = [a for a in arguments if torch.is_tensor(a) and a.requires_grad]

    def work():
        result = function(*arguments)
        torch.autograd.grad(result, leaves, result.detach())

    return work


def compare_layers(dtype):
    """At t5-small's sizes."""

    def random(*shape, dtype=dtype):
        return torch.randn(shape, dtype=dtype, requires_grad=True)

    grid = collate(random_examples(24, longest=60), 0).source
    tokens, layout = len(grid.slot_of_token), HeadLayout.of(grid, 3, 8, dtype)
    cases = {
        "dropout": (random(tokens, 2048), 0.1),
        "reorder": (random(tokens, 3, 8, 64), layout.to_padded, layout.to_tokens),
    }
    # Norms are always in fp32. An emulated bf16 product would hide the loss's own time.
    if dtype == torch.float32:
        output, labels = torch.randn(32128, 512) / 20, torch.randint(32128, [640])
        cases["rms_norm"] = random(tokens, 512), random(512), 1e-6
        cases["summed_cross_entropy"] = random(640, 512), output, labels
    for name, arguments in cases.items():
        sides = (both_ways(f, *arguments) for f in (getattr(kernels, name), STOCK[name]))
        compare(f"{name} in {dtype}", *sides, rounds=3 if "entropy" in name else 15)


def adafactors(model):
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    stock = Adafactor(trained, 3e-4, scale_parameter=False, relative_step=False)
    return make_optimizer("adafactor", trained, 3e-4), stock


def count_operations(precision):
    """Those of a whole step of 24 layers, with one stock part at a time."""
    model = bare_model(T5ForConditionalGeneration(NARROW))
    gradient = Gradient(model, precision, 0.0, RunSettings())
    batch, (ours, stock) = gradient.prepare(random_examples(8)), adafactors(model)

    def count(name, optimizer=ours):
        for _ in range(2):  # The first step also makes the optimizer's state.
            with Operations() as operations:
                gradient.compute(batch, 0)
                optimizer.step()
        print(f"{precision}, {name}: {operations.counts.total()} operations", flush=True)

    def one_by_one(self, *modules):
        return tuple(module.weight.to(self._dtype) for module in modules)

    count("ours")
    count("stock Adafactor", stock)
    with mock.patch.object(T5Weights, "_matrix", one_by_one):
        count("weights one by one")
    for name, function in STOCK.items():
        with mock.patch.object(kernels, name, function):
            count(f"stock {name}")


def main():
    for dtype in torch.float32, torch.bfloat16:
        compare_layers(dtype)
    config = T5Config(num_layers=2, vocab_size=512, decoder_start_token_id=0)
    model = bare_model(T5ForConditionalGeneration(config))
    gradient = Gradient(model, "fp32", 0.0, RunSettings())
    gradient.compute(gradient.prepare(random_examples(4)), 0)
    compare("Adafactor", *(optimizer.step for optimizer in adafactors(model)), rounds=5)
    for precision in "fp32", "bf16":
        count_operations(precision)


if __name__ == "__main__":
    main()
