"""What each technique buys on a CPU: one step of t5-small, with one technique more in each row.

step-datagen show DIR --json > instances.jsonl
python -m benchmarks.trainer.techniques instances.jsonl
"""

import sys
import time
from unittest import mock

import torch
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from benchmarks.trainer import comparison
from step_trainer import RunSettings
from step_trainer.budget import Budget, MicroBatchPlan
from step_trainer.data.cutting import Shape
from step_trainer.optimizers import make_optimizer
from step_trainer.t5 import kernels
from tests.trainer.small_models import embed_padded

INSTANCES = 48


def in_sixteens(examples):
    return [examples[at : at + 16] for at in range(0, len(examples), 16)]


def padded_rate(model, batches):
    """The yardstick's way."""
    optimizer = make_optimizer("adafactor", model.parameters(), 3e-4)
    for batch in batches:
        start = time.perf_counter()
        for part in in_sixteens(batch):
            embeddings, mask = embed_padded(model, part)
            labels = pad_sequence([torch.tensor(e.target_ids) for e in part], True, -100)
            model.t5(inputs_embeds=embeddings, attention_mask=mask, labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return len(batch) / (time.perf_counter() - start)


def unsorted(budget, examples):
    return [MicroBatchPlan(part, Shape()) for part in in_sixteens(examples)]


def whole_loss(hidden, weight, labels):
    return functional.cross_entropy(hidden @ weight.T, labels, reduction="sum")


def main(path):
    model = comparison.bare_model("google-t5/t5-small").train()
    (batch,) = comparison.yardstick_batches(comparison.read_examples(path), 0)
    batch = batch[:INSTANCES]
    batches = [batch[:4], batch]
    first = padded_rate(model, batches)

    def row(name, rate=None, **run):
        rate = rate or comparison.trainer_rate(model, batches[1:], batches[:1], RunSettings(**run))
        print(f"| {name} | {rate:.1f} | {rate / first:.1f} |", flush=True)

    without = {
        "Sorted micro-batches": mock.patch.object(Budget, "plan", unsorted),
        "Loss in slices": mock.patch.object(kernels, "summed_cross_entropy", whole_loss),
        "Dropout from 16-bit draws": mock.patch.object(kernels, "dropout", functional.dropout),
        "oneDNN for fp32 matrix multiplications": mock.patch.object(
            kernels, "_PREFER_ONEDNN", False
        ),
    }
    for patch in without.values():
        patch.start()
    row("Padded micro-batches of 16", first)
    row("Real tokens only", precision="fp32")
    for name, patch in without.items():
        patch.stop()
        row(name, precision="fp32")
    row("bf16", precision="bf16")
    row("bf16 with --compile", precision="bf16", compile=True)
    row("bf16 with activation checkpointing", precision="bf16", activation_checkpointing="always")


if __name__ == "__main__":
    main(sys.argv[1])
