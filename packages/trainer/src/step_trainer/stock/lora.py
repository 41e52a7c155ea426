"""LoRA (Hu et al., 2022): each linear layer stays frozen, and gets an update of low rank."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

# Eight times the usual alpha, so that the learning rates of full training suit adapters too.
_ALPHA = 128


def add_adapters(network: Any, rank: int, seed: int) -> None:
    """Give each linear layer but the output layer an update, which starts at zero."""
    from transformers.pytorch_utils import Conv1D

    generator = torch.Generator().manual_seed(seed)
    head = network.get_output_embeddings()
    for module in network.modules():
        if isinstance(module, nn.Linear | Conv1D) and module is not head:
            outputs, inputs = _as_linear(module).shape
            down = (2 * torch.rand(rank, inputs, generator=generator) - 1) / inputs**0.5
            module.lora_down = nn.Parameter(down.to(network.device))
            module.lora_up = nn.Parameter(torch.zeros(outputs, rank, device=network.device))
            module.register_forward_hook(_add_update)


def is_adapter(parameter_name: str) -> bool:
    return parameter_name.endswith((".lora_down", ".lora_up"))


@torch.no_grad()
def merge_adapters(network: Any) -> None:
    """Add the updates to the weights, which leaves an ordinary transformers model."""
    for module in _adapted(network):
        _as_linear(module).addmm_(module.lora_up, module.lora_down, alpha=_scale(module))
        del module.lora_down, module.lora_up
        for key in [key for key, hook in module._forward_hooks.items() if hook is _add_update]:
            del module._forward_hooks[key]


def _adapted(network: Any) -> Iterator[Any]:
    return (module for module in network.modules() if hasattr(module, "lora_down"))


def _as_linear(module: Any) -> Tensor:
    """The weight as [outputs, inputs]. GPT-2 keeps it transposed."""
    weight: Tensor = module.weight
    return weight if isinstance(module, nn.Linear) else weight.T


def _scale(module: Any) -> float:
    return _ALPHA / len(module.lora_down)


def _add_update(module: Any, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    update = functional.linear(functional.linear(inputs[0], module.lora_down), module.lora_up)
    return output.add(update, alpha=_scale(module))
