"""Operations that take less time or memory here than in stock PyTorch.

`python -m benchmarks.trainer.replacements` measures their gains.
"""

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


def linear(inputs: Tensor, *weights: Tensor) -> Tensor:
    """`inputs @ weight.T`, for a weight matrix in one piece or as blocks of its rows."""
    if len(weights) > 1:
        return torch.cat([linear(inputs, weight) for weight in weights], dim=1)
    if not _suits_onednn(inputs):
        return functional.linear(inputs, weights[0])
    if torch.is_grad_enabled():
        return apply(_Linear, inputs, weights[0])
    return _matmul(inputs, weights[0])


def dropout(inputs: Tensor, rate: float) -> Tensor:
    """On a CPU torch draws a double for each element, and here one 64-bit draw serves four.

    A whole step of t5-small is so 1.07 to 1.13 times as fast, in fp32 and bf16, on sentences of
    usual length. The rate is rounded to a multiple of 1/65536. Seeding torch is enough.
    """
    if not rate:
        return inputs
    if not is_eager_on_cpu(inputs):
        return torch.dropout(inputs, rate, train=True)
    count = inputs.numel()
    dropped = round(rate * _DROPOUT_LEVELS)
    generator = np.random.SFC64(int(torch.randint(1 << 62, ())))
    draws = generator.random_raw(-(-count // 4)).view(np.uint16)[:count]
    keep = torch.from_numpy((draws >= dropped).view(np.uint8)).view(inputs.shape)
    return (inputs * keep).mul_(dropout_scale(rate))


def dropout_scale(rate: float) -> float:
    """What `dropout` multiplies the kept elements by, on a CPU."""
    return _DROPOUT_LEVELS / (_DROPOUT_LEVELS - round(rate * _DROPOUT_LEVELS))


def summed_cross_entropy(hidden: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
    """The loss of the logits `hidden @ weight.T`, which are never all in memory.

    A whole step of t5-small is so 1.2 times as fast in fp32, and 1.07 times in bf16.
    """
    return apply(_CrossEntropy, hidden, weight, labels)


def is_eager_on_cpu(inputs: Tensor) -> bool:
    return inputs.is_cpu and not torch.compiler.is_compiling()


def _suits_onednn(inputs: Tensor) -> bool:
    return _PREFER_ONEDNN and inputs.dtype == torch.float32 and is_eager_on_cpu(inputs)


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


def apply(function: Any, *arguments: object) -> Tensor:
    """Call an autograd `Function`, whose own `apply` has no types."""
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


class _CrossEntropy(torch.autograd.Function):
    """Takes each slice's gradient while its logits exist, so that nothing is computed twice."""

    @staticmethod
    def forward(context: Any, hidden: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
        losses = []
        to_hidden = []
        to_weight = None
        size = LOGIT_ROWS[hidden.device.type]
        for at in range(0, len(labels), size):
            rows = hidden[at : at + size]
            wanted = labels[at : at + size, None]
            scores = _matmul(rows, weight).float()
            shortfall = scores.amax(1) - scores.gather(1, wanted)[:, 0]
            torch.softmax(scores, 1, out=scores)
            # The right token's probability can underflow, and the highest cannot.
            losses.append(shortfall - scores.amax(1).log())
            # The logits' gradient: the probabilities, less 1 for the right token.
            scores = scores.scatter_(1, wanted, scores.gather(1, wanted) - 1).to(hidden.dtype)
            to_hidden.append(_matmul(scores, weight.T))
            if context.needs_input_grad[1]:
                share = _weight_gradient(scores, rows)
                to_weight = share.float() if to_weight is None else to_weight.add_(share)
                del share
        context.save_for_backward(torch.cat(to_hidden), to_weight)
        return torch.cat(losses).sum()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        to_hidden, to_weight = context.saved_tensors
        if to_weight is not None:
            to_weight.mul_(gradient)
        return to_hidden * gradient, to_weight, None
