"""Weights that lie side by side in one buffer, so that one operation can serve many of them."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn


def lay_flat(parameters: Sequence[nn.Parameter]) -> Tensor:
    """Make the parameters views of one buffer, and their gradients of the one that is returned."""
    sizes = [parameter.numel() for parameter in parameters]
    weights = torch.cat([parameter.detach().flatten() for parameter in parameters])
    for parameter, part in zip(parameters, torch.split(weights, sizes), strict=True):
        parameter.data = part.view_as(parameter)
    torch.cuda.empty_cache()
    gradients = torch.zeros_like(weights)
    for parameter, part in zip(parameters, torch.split(gradients, sizes), strict=True):
        parameter.grad = part.view_as(parameter)
    return gradients


def set_apart(parameters: Iterable[nn.Parameter]) -> None:
    """Give each parameter memory of its own again, as other libraries expect."""
    for parameter in parameters:
        parameter.data = parameter.detach().clone()


def state_on_cpu(network: nn.Module) -> dict[str, Tensor]:
    """The state dict for transformers, which would clone views of one buffer on their device.

    Through NumPy a view gets a storage of its own without a copy. Tied weights stay tied.
    """
    state = network.state_dict(keep_vars=True)
    on_cpu = {t: torch.from_numpy(t.numpy(force=True)) for t in set(state.values())}
    return {name: on_cpu[tensor] for name, tensor in state.items()}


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
