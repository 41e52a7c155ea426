"""The optimizers, and their state as the tensors of a checkpoint."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from transformers.optimization import Adafactor


def adafactor(*groups: tuple[Iterable[nn.Parameter | None], float]) -> Optimizer:
    """The paper's optimizer, for (parameters, learning rate) groups. torch's Adafactor differs."""
    make: Any = Adafactor
    optimizer: Optimizer = make(
        [
            {"params": [p for p in parameters if p is not None and p.requires_grad], "lr": rate}
            for parameters, rate in groups
        ],
        scale_parameter=False,
        relative_step=False,
    )
    return optimizer


def optimizer_state(optimizer: Optimizer, model: nn.Module) -> dict[str, Tensor]:
    """The optimizer's tensors, named `PARAMETER/KEY`."""
    return {
        f"{name}/{key}": torch.as_tensor(value)
        for name, parameter in model.named_parameters()
        for key, value in optimizer.state.get(parameter, {}).items()
    }


def restore_optimizer(optimizer: Optimizer, model: nn.Module, state: dict[str, Tensor]) -> None:
    """Give the optimizer the tensors that `optimizer_state` returned."""
    parameters = dict(model.named_parameters())
    for path, value in state.items():
        name, key = path.split("/")
        parameter = parameters[name]
        restored = int(value) if key == "step" else value.to(parameter.device, copy=True)
        optimizer.state[parameter][key] = restored
