"""The weights that T5 multiplies by, borrowed from a transformers T5."""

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


class _Buffer(NamedTuple):
    weights: Tensor
    cast: Tensor


class T5Weights:
    """The matrices in `dtype`, with those that read the same input joined.

    In training the weights lie in one buffer (see `flat_weights`). That is cast as a whole, once a
    step, and the matrices are views of the cast copy.
    """

    def __init__(self, t5: Any, dtype: torch.dtype) -> None:
        self._t5 = t5
        self._dtype = dtype
        self._buffers: dict[torch.UntypedStorage, _Buffer] = {}

    def refresh(self) -> None:
        """Cast the trained weights again. The matrices stay where they are."""
        for buffer in self._buffers.values():
            buffer.cast.copy_(buffer.weights)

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

        first = block.layer[0]
        attention = first.SelfAttention
        self_attention = sublayer(first, attention.o, attention.q, attention.k, attention.v)
        last = block.layer[-1]
        dense = last.DenseReluDense
        widening = (dense.wi_0, dense.wi_1) if self._t5.config.is_gated_act else (dense.wi,)
        feed_forward = sublayer(last, dense.wo, *widening)
        if len(block.layer) == 2:
            return Block(self_attention, feed_forward, None)
        middle = block.layer[1]
        cross_attention = sublayer(middle, middle.EncDecAttention.o, middle.EncDecAttention.q)
        return Block(self_attention, feed_forward, cross_attention)

    def _matrix(self, *modules: nn.Linear) -> Matrix:
        """The modules' weights, one below the other. It is one piece if they were laid flat."""
        weights = [module.weight for module in modules]
        if weights[0].grad is None:  # They are frozen, or the model is not being trained.
            return tuple(weight.to(self._dtype) for weight in weights)
        if all(map(follows, weights, weights[1:])):
            return (self._trained(weights[0], len(weights)),)
        return tuple(self._trained(weight, 1) for weight in weights)

    def _trained(self, first: Tensor, count: int) -> Tensor:
        """So many flat weights from `first` on, cast and joined.

        To autograd the result is a leaf of its own, whose gradient a hook adds to the weights'
        `.grad`. That spares it a split and a cast for each weight.
        """
        assert first.grad is not None
        shape = count * len(first), first.shape[1]
        gradient = stacked_view(first.grad, count).view(shape)

        def pass_on(leaf: Tensor) -> None:
            assert leaf.grad is not None
            gradient.add_(leaf.grad)
            leaf.grad = None

        buffer = self._cast_buffer(first)
        joined = buffer.as_strided(shape, first.stride(), first.storage_offset()).detach()
        joined.requires_grad_().register_post_accumulate_grad_hook(pass_on)  # type: ignore[no-untyped-call]
        return joined

    def _cast_buffer(self, weight: Tensor) -> Tensor:
        storage = weight.untyped_storage()
        if storage not in self._buffers:
            whole = weight.detach().as_strided([storage.nbytes() // weight.itemsize], [1], 0)
            self._buffers[storage] = _Buffer(whole, whole.to(self._dtype))
        return self._buffers[storage].cast


def cross_projections(t5: Any) -> list[Any]:
    """The modules that make the source's keys and then its values, for each decoder block."""
    attentions = (block.layer[1].EncDecAttention for block in t5.decoder.block)
    return [module for attention in attentions for module in (attention.k, attention.v)]
