"""The optimizers, their learning rate over time, and their state as the tensors of a checkpoint."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from step_trainer.adafactor import Adafactor
from step_trainer.settings import OptimizerSettings

_SMALLEST_RMS = 1e-3
_USUAL_RMS = 0.03
"""What scaled-adam assumes for a matrix that starts at zero, as LoRA's do."""


def make_optimizer(
    name: str,
    parameters: Iterable[nn.Parameter],
    learning_rate: float,
    factors: Mapping[nn.Parameter, float] | None = None,
) -> Optimizer:
    """The optimizer that `--optimizer` names. `factors` multiply some parameters' rates."""
    by_rate: dict[float, list[nn.Parameter]] = {}
    for parameter in parameters:
        if not parameter.requires_grad:
            continue
        # T5's tensors differ in scale by orders of magnitude, so no one step size suits them all.
        scale = _rms(parameter) if name == "scaled-adam" else 1
        rate = learning_rate * scale * (factors or {}).get(parameter, 1)
        by_rate.setdefault(rate, []).append(parameter)
    groups = [parameter_group(members, rate) for rate, members in by_rate.items()]
    if name == "adamw":
        return torch.optim.AdamW(groups, fused=True)
    if name == "scaled-adam":
        return torch.optim.Adam(groups, betas=(0.9, 0.98), eps=1e-12, fused=True)
    return Adafactor(groups)


def parameter_group(parameters: list[nn.Parameter], rate: float, **options: Any) -> dict[str, Any]:
    """A group for an optimizer. `set_learning_rate` makes its `lr` a share of its `peak_lr`."""
    return {"params": parameters, "peak_lr": rate, "lr": rate, **options}


def state_bytes(optimizer: Optimizer) -> int:
    """The memory of the optimizer's state. Adafactor's is too small to count."""
    if isinstance(optimizer, Adafactor):
        return 0
    weights = sum(p.numel() for group in optimizer.param_groups for p in group["params"])
    return 2 * 4 * weights  # Two moments in fp32.


def set_learning_rate(
    optimizer: Optimizer, settings: OptimizerSettings, step: int, steps: int, restart: int = 0
) -> None:
    """Set the learning rate of a step, counted from 1. After step `restart` it warms up again."""
    since_start = step - restart if step > restart else step
    share = min(1.0, since_start / max(1, settings.warmup_steps))
    if settings.decay_share:
        share = min(share, (steps - step + 1) / (settings.decay_share * steps))
    for group in optimizer.param_groups:
        group["lr"] = share * group["peak_lr"]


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
        # Adafactor counts its steps in an int, and Adam in a float tensor.
        if value.is_floating_point():
            optimizer.state[parameter][key] = value.to(parameter.device, copy=True)
        else:
            optimizer.state[parameter][key] = int(value)


def _rms(tensor: Tensor) -> float:
    rms = float(tensor.detach().square().mean().sqrt())
    if rms == 0 and tensor.dim() == 2:
        return _USUAL_RMS
    return max(_SMALLEST_RMS, rms)
