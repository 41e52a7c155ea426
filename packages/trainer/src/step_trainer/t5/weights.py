"""The weights that one step multiplies by, borrowed from a transformers T5."""

from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from step_trainer.flat_weights import follows, stacked_view

Matrix = tuple[Tensor, ...]
"""A weight matrix, in one piece or as blocks of its rows."""


class Sublayer(NamedTuple):
    """The weights of a norm, and of the projections before and after attention or activation."""

    norm: Tensor
    before: Matrix
    after: Matrix


class Block(NamedTuple):
    attention: Sublayer
    feed_forward: Sublayer
    cross_attention: Sublayer | None


class T5Weights:
    """The matrices in `dtype`, with those that read the same input joined.

    Each flat buffer is cast once. Without both, a step in bf16 has 31% more operations.
    """

    def __init__(self, t5: Any, dtype: torch.dtype) -> None:
        self._t5, self._dtype = t5, dtype
        self._cast_buffers: dict[torch.UntypedStorage, Tensor] = {}

    @cached_property
    def encoder(self) -> list[Block]:
        return list(map(self._block, self._t5.encoder.block))

    @cached_property
    def decoder(self) -> list[Block]:
        return list(map(self._block, self._t5.decoder.block))

    @cached_property
    def source_keys_and_values(self) -> Matrix:
        return self._matrix(*cross_projections(self._t5))

    @cached_property
    def output(self) -> Tensor:
        return self._matrix(self._t5.lm_head)[0]

    def _block(self, block: Any) -> Block:
        def sublayer(layer: Any, after: Any, *before: Any) -> Sublayer:
            return Sublayer(layer.layer_norm.weight, self._matrix(*before), self._matrix(after))

        first, *middle, last = block.layer
        attention, dense = first.SelfAttention, last.DenseReluDense
        widening = (dense.wi_0, dense.wi_1) if self._t5.config.is_gated_act else (dense.wi,)
        cross = [sublayer(at, at.EncDecAttention.o, at.EncDecAttention.q) for at in middle]
        return Block(
            sublayer(first, attention.o, attention.q, attention.k, attention.v),
            sublayer(last, dense.wo, *widening),
            cross[0] if cross else None,
        )

    def _matrix(self, *modules: nn.Linear) -> Matrix:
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


def cross_projections(t5: Any) -> list[Any]:
    """The modules that make the source's keys and then its values, for each decoder block."""
    attentions = (block.layer[1].EncDecAttention for block in t5.decoder.block)
    return [module for attention in attentions for module in (attention.k, attention.v)]
