"""Muon (Jordan et al., 2024) in fp32. torch's own computes in bf16, which many CPUs emulate."""

from typing import Any

import torch
from torch import Tensor

_MOMENTUM, _POLYNOMIAL, _ITERATIONS = 0.9, (3.4445, -4.775, 2.0315), 5
_RMS_OF_ADAM = 0.2


class Muon(torch.optim.Optimizer):
    def __init__(self, groups: list[dict[str, Any]], weight_decay: float) -> None:
        super().__init__(groups, {"weight_decay": weight_decay, "lr": 0.0})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                momentum.lerp_(weight.grad, 1 - _MOMENTUM)
                update = _orthogonalized(weight.grad.lerp(momentum, _MOMENTUM))
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update, alpha=group["lr"] * _RMS_OF_ADAM * max(weight.shape) ** 0.5)


def _orthogonalized(matrix: Tensor) -> Tensor:
    if len(matrix) > matrix.shape[1]:
        return _orthogonalized(matrix.T).T
    matrix, (a, b, c) = matrix / matrix.square().sum().sqrt().clamp(min=1e-7), _POLYNOMIAL
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix
