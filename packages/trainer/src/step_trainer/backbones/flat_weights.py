"""Weights that lie side by side in one buffer, so that one operation can serve many of them."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

Matrix = tuple[Tensor, ...]
"""A weight matrix, in one piece or as blocks of its rows."""


def lay_flat(parameters: Sequence[nn.Parameter]) -> None:
    """Make the parameters views of one buffer, in this order."""
    buffer = torch.cat([parameter.detach().flatten() for parameter in parameters])
    parts = torch.split(buffer, [parameter.numel() for parameter in parameters])
    for parameter, part in zip(parameters, parts, strict=True):
        parameter.data = part.view_as(parameter)


def set_apart(parameters: Iterable[nn.Parameter]) -> None:
    """Give each parameter memory of its own again, as other libraries expect."""
    for parameter in parameters:
        parameter.data = parameter.detach().clone()


def follows(first: Tensor | None, second: Tensor | None) -> bool:
    """Whether `second` has the shape of `first`, and starts where that ends."""
    return (
        first is not None
        and second is not None
        and first.shape == second.shape
        and first.untyped_storage() is second.untyped_storage()
        and first.storage_offset() + first.numel() == second.storage_offset()
    )


def stacked_view(first: Tensor, count: int) -> Tensor:
    """`first` and the tensors that follow it, as one of [count, ...]."""
    return first.detach().as_strided((count, *first.shape), (first.numel(), *first.stride()))


class WorkingWeights:
    """The matrices that one step multiplies by. Each buffer is cast to `dtype` once."""

    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype = dtype
        self._cast_buffers: dict[torch.UntypedStorage, Tensor] = {}

    def matrix(self, *modules: nn.Linear) -> Matrix:
        """The modules' weights, one below the other. It is one piece if they were laid flat."""
        weights = [module.weight for module in modules]
        first, gradient = weights[0], weights[0].grad
        if gradient is None or not all(map(follows, weights, weights[1:])):
            return tuple(weight.to(self._dtype) for weight in weights)
        shape = len(weights) * len(first), first.shape[1]
        buffer = self._cast_buffer(first)
        joined = buffer.as_strided(shape, first.stride(), first.storage_offset()).detach()
        total = stacked_view(gradient, len(weights)).view(shape)

        # As a leaf of its own, it spares autograd a split and a cast for each weight.
        def pass_on(leaf: Tensor) -> None:
            assert leaf.grad is not None
            total.add_(leaf.grad)
            leaf.grad = None

        joined.requires_grad_().register_post_accumulate_grad_hook(pass_on)  # type: ignore[no-untyped-call]
        return (joined,)

    def _cast_buffer(self, weight: Tensor) -> Tensor:
        storage = weight.untyped_storage()
        if storage not in self._cast_buffers:
            whole = weight.detach().as_strided([storage.nbytes() // weight.itemsize], [1], 0)
            self._cast_buffers[storage] = whole.to(self._dtype)
        return self._cast_buffers[storage]
