"""T5's feed-forward layer, which on a CPU trains in fp32 without multiplying by zeros.

In t5-small about 96% of the ReLU's outputs are zero, and five of the layer's six matrix products
need only the others. benchmarks/trainer/test_finetuning_speed.py measures the gain.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from step_trainer.t5 import kernels
from step_trainer.t5.kernels import is_eager_on_cpu, linear

_MOST_ACTIVE_SHARE = 0.1
"""Above this, as in a random T5, dense products can be the faster ones."""


def relu_feed_forward(inputs: Tensor, widen: Tensor, narrow: Tensor, rate: float) -> Tensor:
    # ReLU and dropout commute, and in this order they keep one wide tensor less.
    wide = kernels.dropout(linear(inputs, widen), rate)
    if is_eager_on_cpu(wide) and wide.dtype == torch.float32 and wide.requires_grad:
        # A NaN counts as active, so that it reaches the loss.
        active = torch.from_numpy(np.flatnonzero(~(wide.detach().numpy() <= 0)))
        if len(active) <= _MOST_ACTIVE_SHARE * wide.numel():
            values = wide.detach().take(active)
            scale = kernels.dropout_scale(rate)
            return kernels.apply(_Sparse, inputs, widen, narrow, active, values, scale)
    return linear(wide.relu_(), narrow)


def narrowed(wide: Tensor, outputs_of_neurons: Tensor) -> Tensor:
    """The layer's second half, without a gradient. It reads only the active neurons' weights."""
    active = np.flatnonzero(~(wide.numpy() <= 0))
    if len(active) > _MOST_ACTIVE_SHARE * wide.numel():
        return wide.relu_() @ outputs_of_neurons
    tokens, neurons = map(torch.from_numpy, np.divmod(active, wide.shape[1]))
    values = torch.from_numpy(wide.numpy().take(active))
    return _product(tokens, neurons, values, len(wide), outputs_of_neurons)


class _Sparse(torch.autograd.Function):
    """`active` has the places of the `values` in [token, neuron], in that order."""

    @staticmethod
    def forward(
        context: Any,
        inputs: Tensor,
        widen: Tensor,
        narrow: Tensor,
        active: Tensor,
        values: Tensor,
        scale: float,
    ) -> Tensor:
        tokens, neurons = map(torch.from_numpy, np.divmod(active.numpy(), len(widen)))
        outputs_of_neurons = narrow.T.contiguous()
        context.scale = scale
        context.save_for_backward(inputs, widen, outputs_of_neurons, tokens, neurons, values)
        return _product(tokens, neurons, values, len(inputs), outputs_of_neurons)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, widen, outputs_of_neurons, tokens, neurons, values = context.saved_tensors
        # The dot product of each value's row of the gradient with its neuron's output.
        to_values = torch.ops.aten._embedding_bag_per_sample_weights_backward(
            gradient, outputs_of_neurons, neurons, _starts(tokens, len(inputs)), tokens, 0
        ).mul_(context.scale)
        # NumPy sorts numbers of 16 bits in linear time.
        order = neurons.numpy().astype(np.min_scalar_type(len(widen))).argsort(kind="stable")
        transposed = neurons[order], tokens[order]
        to_inputs = _product(tokens, neurons, to_values, len(inputs), widen)
        to_widen = _product(*transposed, to_values[order], len(widen), inputs)
        to_narrow = _product(*transposed, values[order], len(widen), gradient).T.contiguous()
        return to_inputs, to_widen, to_narrow, None, None, None


def _product(rows: Tensor, columns: Tensor, values: Tensor, height: int, dense: Tensor) -> Tensor:
    """A sparse matrix, whose `rows` are sorted, times a dense one."""
    starts = _starts(rows, height)
    return functional.embedding_bag(columns, dense, starts, mode="sum", per_sample_weights=values)


def _starts(rows: Tensor, height: int) -> Tensor:
    return torch.searchsorted(rows, torch.arange(height))
