"""A step's loss and gradients, from the trainer and from stock transformers."""

import dataclasses

import pytest
import torch

from step_trainer import RunSettings
from step_trainer.accumulation import Gradient
from tests.trainer.small_models import embed_one


def gradients_of(model):
    return {
        name: torch.zeros_like(p) if p.grad is None else p.grad.clone()
        for name, p in model.named_parameters()
    }


def one_at_a_time(model, examples):
    """The loss and the gradients as plain transformers gives them."""
    model.zero_grad()
    tokens, total = sum(len(example.target_ids) for example in examples), 0.0
    for example in examples:
        labels = torch.tensor([example.target_ids], device=model.device)
        mean = model.t5(inputs_embeds=embed_one(model, example), labels=labels).loss
        (mean * labels.numel() / tokens).backward()
        total += mean.item() * labels.numel() / tokens
    return total, gradients_of(model)


def fast(model, examples, precision="fp32", dropout=0.0, budget=None, seed=0, **run):
    gradient = Gradient(model, precision, dropout, RunSettings(precision=precision, **run))
    gradient.budget = dataclasses.replace(gradient.budget, **(budget or {}))
    batch = gradient.prepare(examples)
    gradient.compute(batch, seed)
    return gradient.loss.item(), gradients_of(model), len(batch.parts)


def assert_same(found, expected, tolerance=2e-5):
    assert found[0] == pytest.approx(expected[0], rel=tolerance)
    for name, gradient in expected[1].items():
        assert (found[1][name] - gradient).norm() <= tolerance * gradient.norm(), name
