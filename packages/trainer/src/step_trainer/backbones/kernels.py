"""Operations that take less time or memory here than in stock PyTorch."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

# Logits of over 32 MB get pages of their own from glibc. Smaller ones would fragment its heap.
LOGIT_ROWS = {"cpu": 320, "cuda": 1024}
"""Tokens whose logits exist at one time."""

_DROPOUT_LEVELS = 1 << 16

# torch sends fp32 matrices to MKL, which runs at half of oneDNN's speed on AMD's AVX-512.
_PREFER_ONEDNN = (
    "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
)


def linear(inputs: Tensor, weight: Tensor) -> Tensor:
    """`inputs @ weight.T`, for two matrices."""
    if _suits_onednn(inputs) and torch.is_grad_enabled():
        return _apply(_Linear, inputs, weight)
    return _matmul(inputs, weight)


def dropout(inputs: Tensor, rate: float) -> Tensor:
    """On a CPU torch draws a double for each element, and here one 64-bit draw serves four.

    So the rate is rounded to a multiple of 1/65536. Seeding torch is enough.
    """
    if not rate or not inputs.is_cpu:
        return functional.dropout(inputs, rate)
    count, dropped = inputs.numel(), round(rate * _DROPOUT_LEVELS)
    generator = np.random.SFC64(int(torch.randint(1 << 62, ())))
    draws = generator.random_raw(-(-count // 4)).view(np.uint16)[:count]
    keep = torch.from_numpy((draws >= dropped).view(np.uint8)).view(inputs.shape)
    return (inputs * keep).mul_(_DROPOUT_LEVELS / (_DROPOUT_LEVELS - dropped))


def reorder(rows: Tensor, index: Tensor, inverse: Tensor, used: Tensor | None = None) -> Tensor:
    """`rows[index]`, whose gradient is a second look-up and not a scattered sum.

    A row that `index` repeats gets the gradient of the copy that `inverse` names; the other copies
    must have none. `used` is 0 for the rows that `index` leaves out.
    """
    return _apply(_Reorder, rows, index, inverse, used)


def summed_cross_entropy(hidden: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
    """The loss of the logits `hidden @ weight.T`, which are never all in memory."""
    return _apply(_CrossEntropy, hidden, weight, labels)


def fused_attention(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor, dropout: float
) -> Tensor:
    """Unscaled attention, never by cuDNN: it plans anew for every shape, and ours all differ."""
    cuda: Any = torch.backends.cuda
    allowed = cuda.cudnn_sdp_enabled()
    cuda.enable_cudnn_sdp(False)
    try:
        return functional.scaled_dot_product_attention(query, key, value, bias, dropout, scale=1.0)
    finally:
        cuda.enable_cudnn_sdp(allowed)


def _suits_onednn(inputs: Tensor) -> bool:
    return _PREFER_ONEDNN and inputs.is_cpu and inputs.dtype == torch.float32


def _matmul(left: Tensor, right: Tensor) -> Tensor:
    if _suits_onednn(left):
        product: Tensor = torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], "")
        return product
    return functional.linear(left, right)


def _weight_gradient(gradient: Tensor, inputs: Tensor) -> Tensor:
    """A weight's gradient. oneDNN copies its transposed left operand, so that is the smaller."""
    if _suits_onednn(inputs) and gradient.shape[1] > 8 * inputs.shape[1]:
        return _matmul(inputs.T, gradient.T).T
    return _matmul(gradient.T, inputs.T)


def _apply(function: Any, *arguments: Tensor | None) -> Tensor:
    result: Tensor = function.apply(*arguments)
    return result


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(inputs, weight)
        return _matmul(inputs, weight)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        inputs, weight = context.saved_tensors
        return _matmul(gradient, weight.T), _weight_gradient(gradient, inputs)


class _Reorder(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, rows: Tensor, index: Tensor, inverse: Tensor, used: Tensor | None
    ) -> Tensor:
        context.inverse, context.used = inverse, used
        return rows.index_select(0, index)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        gradient = gradient.index_select(0, context.inverse)
        return gradient if context.used is None else gradient.mul_(context.used), None, None, None


class _CrossEntropy(torch.autograd.Function):
    """Takes each slice's gradient while its logits exist, so that nothing is computed twice."""

    @staticmethod
    def forward(context: Any, hidden: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
        loss = hidden.new_zeros((), dtype=torch.float32)
        to_hidden = []
        to_weight = None
        if context.needs_input_grad[1]:
            to_weight = torch.zeros_like(weight, dtype=torch.float32)
        size = LOGIT_ROWS[hidden.device.type]
        for at in range(0, len(labels), size):
            rows, wanted = hidden[at : at + size], labels[at : at + size, None]
            scores = _matmul(rows, weight).float()
            shortfall = scores.amax(1) - scores.gather(1, wanted)[:, 0]
            scores = scores.softmax(1)
            # The right token's probability can underflow, and the highest cannot.
            loss += (shortfall - scores.amax(1).log()).sum()
            scores = scores.scatter_(1, wanted, scores.gather(1, wanted) - 1).to(hidden.dtype)
            to_hidden.append(_matmul(scores, weight.T))
            if to_weight is not None:
                to_weight += _weight_gradient(scores, rows)
        context.save_for_backward(torch.cat(to_hidden), to_weight)
        return loss

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None]:
        to_hidden, to_weight = context.saved_tensors
        return to_hidden * gradient, None if to_weight is None else to_weight.mul_(gradient), None
