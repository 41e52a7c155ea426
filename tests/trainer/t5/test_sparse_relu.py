import math

import pytest
import torch

from step_trainer import FinetuneSettings, RunSettings, finetune
from step_trainer.t5 import sparse_relu
from tests.trainer.gradients import assert_same, fast, one_at_a_time
from tests.trainer.small_models import random_examples, same_weights, small_model


@pytest.fixture
def products(monkeypatch):
    """Gets an entry for each sparse product."""
    calls, real = [], sparse_relu._product
    monkeypatch.setattr(sparse_relu, "_product", lambda *given: calls.append(1) or real(*given))
    return calls


def layer_with(active):
    """The inputs and weights of a layer of 300 neurons, of which the first `active` fire."""
    torch.manual_seed(0)
    inputs, widen, narrow = torch.rand(7, 8), -torch.rand(300, 8), torch.randn(8, 300)
    widen[:active] *= -1
    inputs[3] = 0
    return [tensor.requires_grad_() for tensor in (inputs, widen, narrow)]


@pytest.mark.parametrize(("active", "is_sparse"), [(0, True), (20, True), (150, False)])
def test_only_a_sparse_layer_takes_the_sparse_products(products, active, is_sparse):
    inputs, widen, narrow = tensors = layer_with(active)
    found, expected = (
        sparse_relu.relu_feed_forward(*tensors, 0),
        (inputs @ widen.T).relu() @ narrow.T,
    )
    torch.testing.assert_close(found, expected)
    to_output = torch.randn(8, 7).T
    torch.testing.assert_close(
        *(torch.autograd.grad(y, tensors, to_output) for y in (found, expected))
    )
    assert bool(products) == is_sparse


def test_a_nan_is_not_taken_for_a_zero(products):
    inputs, widen, narrow = layer_with(2)
    widen.data[-1] = math.nan
    assert sparse_relu.relu_feed_forward(inputs, widen, narrow, 0).isnan().all() and products


@pytest.mark.parametrize("checkpointing", ["never", "always"])
def test_the_gradient_is_the_dense_one(monkeypatch, products, checkpointing):
    model, examples = small_model(d_ff=300), random_examples(6, longest=12)
    stock, dropped = one_at_a_time(model, examples), fast(model, examples, dropout=0.2)
    assert not products
    monkeypatch.setattr(sparse_relu, "_MOST_ACTIVE_SHARE", 1)
    assert_same(fast(model, examples, activation_checkpointing=checkpointing), stock)
    assert_same(fast(model, examples, dropout=0.2, activation_checkpointing=checkpointing), dropped)
    assert products


def test_a_run_resumes_to_the_same_bits(plain_model, monkeypatch, products, tmp_path):
    def train(name, epochs):
        pairs, run = [("a red cat", "cat red"), ("a dog", "dog")], RunSettings(precision="fp32")
        settings = FinetuneSettings(recipe="paper", epochs=epochs, embeddings="frozen")
        return finetune(plain_model, pairs, settings, out=tmp_path / name, run=run)

    monkeypatch.setattr(sparse_relu, "_MOST_ACTIVE_SHARE", 1)
    train("parts", 1)
    assert same_weights(train("parts", 3), train("whole", 3)) and products
