"""Operations that take less time or memory here than in stock PyTorch.

The gains are those of `python -m benchmarks.trainer.replacements`, forward and backward on a CPU.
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
    if _suits_onednn(inputs) and torch.is_grad_enabled():
        return apply(_Linear, inputs, weights[0])
    return _matmul(inputs, weights[0])


def rms_norm(hidden: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    """torch fuses this on a GPU. On a CPU this is 1.5 times as fast, in half the operations."""
    if is_eager_on_cpu(hidden):
        return apply(_RmsNorm, hidden, weight, epsilon)
    return functional.rms_norm(hidden, weight.shape, weight, epsilon)


def dropout(inputs: Tensor, rate: float) -> Tensor:
    """On a CPU torch draws a double for each element, and here one 64-bit draw serves four.

    That is 2 times as fast in fp32, and 2.6 times in bf16. The rate is rounded to a multiple of
    1/65536. Seeding torch is enough.
    """
    if not rate or not is_eager_on_cpu(inputs):
        return functional.dropout(inputs, rate)
    count, dropped = inputs.numel(), round(rate * _DROPOUT_LEVELS)
    generator = np.random.SFC64(int(torch.randint(1 << 62, ())))
    draws = generator.random_raw(-(-count // 4)).view(np.uint16)[:count]
    keep = torch.from_numpy((draws >= dropped).view(np.uint8)).view(inputs.shape)
    return (inputs * keep).mul_(dropout_scale(rate))


def dropout_scale(rate: float) -> float:
    """What `dropout` multiplies the kept elements by, on a CPU."""
    return _DROPOUT_LEVELS / (_DROPOUT_LEVELS - round(rate * _DROPOUT_LEVELS))


def reorder(rows: Tensor, index: Tensor, inverse: Tensor, used: Tensor | None = None) -> Tensor:
    """`rows[index]`, whose gradient is a second look-up and not a scattered sum.

    That is 2.2 times as fast in fp32, and 3.7 times in bf16.
    A row that `index` repeats gets the gradient of the copy that `inverse` names; the other copies
    must have none. `used` is false for the rows that `index` leaves out.
    """
    return apply(_Reorder, rows, index, inverse, used)


def summed_cross_entropy(
    hidden: Tensor,
    weight: Tensor,
    labels: Tensor,
) -> Tensor:
    """The loss of the logits `hidden @ weight.T`, never all in memory, 1.3 times as fast."""
    return apply(_CrossEntropy, hidden, weight, labels)


def is_eager_on_cpu(inputs: Tensor) -> bool:
    return inputs.is_cpu and not torch.compiler.is_compiling()


def _suits_onednn(inputs: Tensor) -> bool:
    return _PREFER_ONEDNN and is_eager_on_cpu(inputs) and inputs.dtype == torch.float32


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


class _RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, hidden: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        norms = torch.linalg.vector_norm(hidden, dim=1, keepdim=True)
        scales = torch.full_like(norms, epsilon).addcmul_(norms, norms, value=1 / len(weight))
        context.save_for_backward(hidden, weight, scales.rsqrt_())
        return (hidden * scales).mul_(weight)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        hidden, weight, scales = context.saved_tensors
        # Layer norm's fused gradient at a mean of 0, less the term that comes from the mean.
        means, wanted = torch.zeros_like(scales), [True, True, False]
        to_hidden, to_weight, _ = torch.ops.aten.native_layer_norm_backward(
            gradient, hidden, weight.shape, means, scales, weight, None, wanted
        )
        to_hidden.addcmul_((gradient @ weight)[:, None], scales, value=1 / len(weight))
        return to_hidden, to_weight, None


class _Reorder(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, rows: Tensor, index: Tensor, inverse: Tensor, used: Tensor | None
    ) -> Tensor:
        context.save_for_backward(inverse, used)
        return rows.index_select(0, index)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        inverse, used = context.saved_tensors
        gradient = gradient.index_select(0, inverse)
        return gradient if used is None else gradient.mul_(used), None, None, None


class _CrossEntropy(torch.autograd.Function):
    """Takes each slice's gradient while its logits exist, so that nothing is computed twice."""

    @staticmethod
    def forward(
        context: Any,
        hidden: Tensor,
        weight: Tensor,
        labels: Tensor,
    ) -> Tensor:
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
        loss_of_token = torch.cat(losses)
        to_all_hidden = torch.cat(to_hidden)
        context.save_for_backward(to_all_hidden, to_weight)
        return loss_of_token.sum()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        to_hidden, to_weight = context.saved_tensors
        if to_weight is not None:
            to_weight.mul_(gradient)
        return to_hidden * gradient, to_weight, None
