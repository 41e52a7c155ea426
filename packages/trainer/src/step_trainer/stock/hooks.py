"""How we reach into a transformers model without knowing its layers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode


class Inputs(NamedTuple):
    """Padded sequences, in which vectors take the place of some tokens."""

    ids: Tensor
    vector_rows: Tensor
    """For each position, its row of `vectors` counted from 1, or 0."""
    lengths: Tensor
    vectors: Tensor | None

    @property
    def mask(self) -> Tensor:
        positions = torch.arange(self.ids.shape[1], device=self.ids.device)
        return (positions < self.lengths[:, None]).long()

    def widened(self, left: int, right: int, token: int = 0) -> "Inputs":
        """With `token` before each sequence, and more padding after it."""
        ids = functional.pad(self.ids, (left, right), value=token)
        rows = functional.pad(self.vector_rows, (left, right))
        return Inputs(ids, rows, self.lengths + left, self.vectors)

    def take(self, rows: Tensor) -> "Inputs":
        return Inputs(self.ids[rows], self.vector_rows[rows], self.lengths[rows], self.vectors)


@contextmanager
def inserting_vectors(embedding: nn.Module, inputs: Inputs) -> Iterator[None]:
    """Within it, the vectors pass for rows of the embedding matrix."""

    def insert(module: nn.Module, arguments: object, embedded: Tensor) -> Tensor:
        if inputs.vectors is None:
            return embedded
        rows = functional.pad(inputs.vectors * getattr(module, "embed_scale", 1), (0, 0, 1, 0))
        vectors = functional.embedding(inputs.vector_rows, rows).view_as(embedded)
        return vectors.where(inputs.vector_rows.view(*embedded.shape[:-1], 1) > 0, embedded)

    with embedding.register_forward_hook(insert):
        yield


@contextmanager
def logits_only_at(network: Any, choose: Callable[[Tensor], Tensor]) -> Iterator[None]:
    """Within it, the output layer gets only the hidden states that `choose` returns."""
    head = network.get_output_embeddings()
    with head.register_forward_pre_hook(lambda _, hidden: (choose(hidden[0])[None],)):
        yield


def set_training(network: Any, dropout: float | None, recompute: bool) -> None:
    """Prepare the network for training passes. A `dropout` of None is its own."""
    if not network.training:
        network.train()
    _set_dropout(network, dropout)
    _set_recomputing(network, recompute)


def set_inference(network: Any) -> None:
    if network.training:
        network.eval()
    _set_dropout(network, None)
    _set_recomputing(network, False)


def _set_dropout(network: Any, dropout: float | None) -> None:
    if getattr(network, "_dropout_in_force", None) == dropout:
        return
    network._dropout_in_force = dropout
    for module in network.modules():
        if not hasattr(module, "_own_dropout"):
            module._own_dropout = _dropout_rates(module)
        for name, own_rate in module._own_dropout.items():
            setattr(module, name, own_rate if dropout is None else dropout)


def _set_recomputing(network: Any, recompute: bool) -> None:
    is_set = getattr(network, "_recomputes", False) == recompute
    if is_set or not network.supports_gradient_checkpointing:
        return
    network._recomputes = recompute
    if recompute:
        network.gradient_checkpointing_enable({"use_reentrant": False})
        network.disable_input_require_grads()
    else:
        network.gradient_checkpointing_disable()


def _dropout_rates(module: nn.Module) -> dict[str, float]:
    if isinstance(module, nn.Dropout):
        return {"p": module.p}
    rates = {name: rate for name, rate in vars(module).items() if name.endswith("dropout")}
    return {name: rate for name, rate in rates.items() if type(rate) in (int, float)}


class AttentionInFp32(TorchFunctionMode):
    """Within it, fused attention on a CPU leaves out autocast. Its bf16 backward pass is slow.

    A whole step of SmolLM2-135M in bf16 is 1.12 to 1.16 times as fast with it.
    """

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is not functional.scaled_dot_product_attention:
            return function(*args, **(kwargs or {}))
        named = {name: _in_fp32(value) for name, value in (kwargs or {}).items()}
        with torch.autocast("cpu", enabled=False):
            return function(*map(_in_fp32, args), **named)


def _in_fp32(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) and value.is_floating_point() else value
