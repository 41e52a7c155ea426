"""Adafactor (Shazeer and Stern, 2018) at a given learning rate, for many tensors at a time."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.linalg import vector_norm
from torch.optim import Optimizer

from step_trainer.flat_weights import follows, stacked_view

_EPSILON = 1e-30
_DECAY_EXPONENT = -0.8
_CACHED_ELEMENTS = 1 << 20
# The second moments, under the names that transformers gives them.
_ROWS = "exp_avg_sq_row"
_COLUMNS = "exp_avg_sq_col"
_ELEMENTS = "exp_avg_sq"


class _Stack(NamedTuple):
    """Parameters of one shape that lie side by side. Moments have a row for each of them."""

    weights: Tensor
    gradients: Tensor
    moments: dict[str, Tensor]
    states: list[dict[str, Any]]
    """Each parameter's own, which checkpoints store."""
    group: dict[str, Any]


class Adafactor(Optimizer):
    """transformers' `Adafactor(scale_parameter=False, relative_step=False)`, to rounding.

    That takes three times the operations for a whole step, and torch's own is another algorithm.
    This one works in the gradients' memory, and so overwrites them.
    From the first step on, weights and gradients must stay where they are.
    """

    def __init__(self, groups: list[dict[str, Any]]) -> None:
        super().__init__(groups, {})
        self._stacks: list[_Stack] = []

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        if not self._stacks:
            for group in self.param_groups:
                self._stacks += [self._stack(run, group) for run in _adjacent_runs(group["params"])]
        for stack in self._stacks:
            for state in stack.states:
                state["step"] += 1
            weight_of_new = stack.states[0]["step"] ** _DECAY_EXPONENT
            update = _update_elements if _ELEMENTS in stack.moments else _update_factored
            update(stack, weight_of_new)

    def _stack(self, parameters: list[nn.Parameter], group: dict[str, Any]) -> _Stack:
        first = parameters[0]
        count = len(parameters)
        shapes: dict[str, Sequence[int]] = {_ELEMENTS: first.shape}
        if first.dim() > 1:
            shapes = {_ROWS: first.shape[:-1], _COLUMNS: (*first.shape[:-2], first.shape[-1])}
        moments = {name: first.new_zeros(count, *shape) for name, shape in shapes.items()}
        for number, parameter in enumerate(parameters):
            restored = self.state[parameter]
            rows = {name: moment[number] for name, moment in moments.items()}
            for name in restored.keys() & rows:
                rows[name].copy_(restored[name])
            self.state[parameter] = {"step": restored.get("step", 0), **rows}
        assert first.grad is not None
        states = [self.state[parameter] for parameter in parameters]
        weights = stacked_view(first, count)
        return _Stack(weights, stacked_view(first.grad, count), moments, states, group)


def _adjacent_runs(parameters: Sequence[nn.Parameter]) -> Iterator[list[nn.Parameter]]:
    run: list[nn.Parameter] = []
    for parameter in sorted(parameters, key=lambda parameter: int(parameter.storage_offset())):
        if run and not (follows(run[-1], parameter) and follows(run[-1].grad, parameter.grad)):
            yield run
            run = []
        if parameter.grad is not None:
            run.append(parameter)
    if run:
        yield run


def _update_factored(stack: _Stack, weight_of_new: float) -> None:
    gradients = stack.gradients
    rows = stack.moments[_ROWS]
    columns = stack.moments[_COLUMNS]
    rows.lerp_(_mean_square(gradients, -1).add_(_EPSILON), weight_of_new)
    columns.lerp_(_mean_square(gradients, -2).add_(_EPSILON), weight_of_new)
    row_factors = (rows / rows.mean(-1, keepdim=True)).rsqrt_()
    gradients.mul_(columns.rsqrt().unsqueeze(-2))
    # The rows' factors are applied last, which spares a pass over the matrices.
    row_rms = _mean_square(gradients, -1).sqrt_().mul_(row_factors)
    row_factors /= _clipping(row_rms)
    stack.weights.addcmul_(gradients, row_factors.unsqueeze(-1), value=-stack.group["lr"])


def _update_elements(stack: _Stack, weight_of_new: float) -> None:
    squares = stack.moments[_ELEMENTS]
    squares.lerp_(stack.gradients.square().add_(_EPSILON), weight_of_new)
    update = stack.gradients.mul_(squares.rsqrt())
    stack.weights.addcdiv_(update, _clipping(update), value=-stack.group["lr"])


def _mean_square(tensor: Tensor, dim: int) -> Tensor:
    if dim == -2 and tensor.is_cpu:
        # The CPU's norm is slow down a column. Squaring pieces that fit in the cache is not.
        rows = max(1, _CACHED_ELEMENTS * tensor.shape[dim] // tensor.numel())
        sums = (piece.square().sum(dim) for piece in torch.split(tensor, rows, dim))
        return reduce(Tensor.add_, sums).div_(tensor.shape[dim])
    norms: Tensor = vector_norm(tensor, dim=dim)
    return norms.square_().div_(tensor.shape[dim])


def _clipping(updates: Tensor) -> Tensor:
    """What divides each update so that its RMS is at most 1."""
    rms = _mean_square(updates.reshape(len(updates), -1), 1).sqrt_().clamp_(min=1)
    return rms.view(-1, *[1] * (updates.dim() - 1))
