"""Each part that the trainer writes by hand, beside the one of PyTorch or transformers.

    OMP_NUM_THREADS=1 python -m benchmarks.trainer.replacements

A gain is the median ratio of processor times for a whole step of t5-small, on 16 pairs. The two
sides take turns.
"""

import time
from collections import defaultdict
from pathlib import Path
from statistics import median
from unittest import mock

from torch.nn import functional
from transformers import T5ForConditionalGeneration
from transformers.optimization import Adafactor

from benchmarks.gpu.test_operations import NARROW, Operations
from benchmarks.trainer.comparison import bare_model
from step_datagen import read_pairs
from step_trainer import RunSettings, load
from step_trainer.accumulation import Gradient
from step_trainer.data.examples import EncodedExample
from step_trainer.hardware import choose_device
from step_trainer.optimizers import make_optimizer
from step_trainer.t5 import kernels
from tests.trainer.small_models import random_examples

PAIRS = Path(__file__).parents[2] / "examples/passive.tsv"
ROUNDS = 9


def whole_loss(hidden, weight, labels):
    return functional.cross_entropy(kernels.linear(hidden, weight).float(), labels, reduction="sum")


STOCK = {"dropout": functional.dropout, "summed_cross_entropy": whole_loss}


def seconds(gradient, batch, optimizer):
    start = time.process_time()
    gradient.compute(batch, 0)
    optimizer.step()
    return time.process_time() - start


def compare_steps(precision):
    model = bare_model("google-t5/t5-small")
    encode = load("google-t5/t5-small", "cpu").codec.encode
    # These sentences are short. Three of each give the lengths of usual tasks.
    pairs = [[" ".join([text] * 3) for text in pair] for pair in read_pairs(PAIRS)[:16]]
    examples = [EncodedExample((), *map(encode, pair)) for pair in pairs]
    gradient = Gradient(model, precision, 0.1, RunSettings())
    batch = gradient.prepare(examples)
    ours, stock = adafactors(model)
    gains = defaultdict(list)
    for _ in range(ROUNDS):
        usual = seconds(gradient, batch, ours)
        gains["Adafactor"].append(seconds(gradient, batch, stock) / usual)
        for name, function in STOCK.items():
            with mock.patch.object(kernels, name, function):
                gains[name].append(seconds(gradient, batch, ours) / usual)
    for name, ratios in gains.items():
        print(f"{precision}, our {name}: a step is {median(ratios):.2f} times as fast", flush=True)


def adafactors(model):
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    stock = Adafactor(trained, 0.0, scale_parameter=False, relative_step=False)
    return make_optimizer("adafactor", trained, 0.0), stock


def count_operations(precision):
    """Those of a whole step of 24 layers, with one stock part at a time."""
    model = bare_model(T5ForConditionalGeneration(NARROW))
    ours, stock = adafactors(model)
    gradient = Gradient(model, precision, 0.0, RunSettings())
    batch = gradient.prepare(random_examples(8))

    def count(name, optimizer=ours):
        for _ in range(2):  # The first step also makes the optimizer's state.
            with Operations() as operations:
                gradient.compute(batch, 0)
                optimizer.step()
        print(f"{precision}, {name}: {operations.counts.total()} operations", flush=True)

    count("ours")
    count("stock Adafactor", stock)


def main():
    choose_device("cpu")
    for precision in "fp32", "bf16":
        compare_steps(precision)
        count_operations(precision)


if __name__ == "__main__":
    main()
