"""One thing to learn: its batches and its own optimizer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers.optimization import Adafactor

from step_trainer.data.examples import Example
from step_trainer.data.sources import BatchOrder
from step_trainer.model.model import Model


@dataclass(frozen=True)
class Objective:
    name: str
    order: BatchOrder
    optimizer: torch.optim.Optimizer
    longest: Example
    """As long as the longest source, and as the longest target."""

    def optimizer_state(self, model: Model) -> dict[str, Tensor]:
        return {
            f"{self.name}/{name}/{key}": torch.as_tensor(value)
            for name, parameter in model.named_parameters()
            for key, value in self.optimizer.state.get(parameter, {}).items()
        }

    def restore_optimizer(self, model: Model, state: dict[str, Tensor]) -> None:
        parameters = dict(model.named_parameters())
        for path, value in state.items():
            objective, name, key = path.split("/")
            if objective == self.name:
                restored = int(value) if key == "step" else value.to(model.device, copy=True)
                self.optimizer.state[parameters[name]][key] = restored


def adafactor(*groups: tuple[Sequence[nn.Parameter | None], float]) -> torch.optim.Optimizer:
    """The paper's optimizer, for (parameters, learning rate) groups. torch's Adafactor differs."""
    make: Any = Adafactor
    optimizer: torch.optim.Optimizer = make(
        [
            {"params": [p for p in parameters if p is not None and p.requires_grad], "lr": rate}
            for parameters, rate in groups
        ],
        scale_parameter=False,
        relative_step=False,
    )
    return optimizer


def choose_trained(model: Model, embeddings: str) -> None:
    model.requires_grad_(True)
    frozen = model.card.kind == "step" if embeddings == "auto" else embeddings == "frozen"
    model.t5.shared.requires_grad_(not frozen)


def example_as_long_as(source: int, target: int) -> Example:
    return Example((), [0] * source, [0] * target)
