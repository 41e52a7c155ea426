"""T5's layers over real tokens only. They borrow the weights of a transformers model."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from step_trainer.backbones import kernels
from step_trainer.backbones.flat_weights import Matrix, WorkingWeights

Attend = Callable[[Tensor], Tensor]
"""From the tokens' queries, in self-attention with keys and values, to the heads' outputs."""
WeightsHook = Callable[[Tensor], None]

# The CPU's fused attention has neither dropout nor a gradient for the position bias.
_UNFUSED_TRAINING = ("cpu",)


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
    """A T5's matrices in `dtype`, with those that read the same input joined."""

    def __init__(self, t5: Any, dtype: torch.dtype) -> None:
        self._t5, self._matrix = t5, WorkingWeights(dtype).matrix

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


def cross_projections(t5: Any) -> list[Any]:
    """The modules that make the source's keys and then its values, for each decoder block."""
    attentions = (block.layer[1].EncDecAttention for block in t5.decoder.block)
    return [module for attention in attentions for module in (attention.k, attention.v)]


class T5Layers:
    """Matrix multiplications run in `dtype`. Weights, residuals, norms and loss stay in fp32."""

    def __init__(self, t5: Any, dtype: torch.dtype, dropout: float) -> None:
        config = t5.config
        self.dtype, self._dropout, self._epsilon = dtype, dropout, config.layer_norm_epsilon
        self._is_relu, self._is_gated = config.feed_forward_proj == "relu", config.is_gated_act
        self._activate = t5.encoder.block[0].layer[-1].DenseReluDense.act
        if config.dense_act_fn == "gelu_new":
            self._activate = partial(functional.gelu, approximate="tanh")
        scaled = getattr(config, "scale_decoder_outputs", False)
        self._output_scale = float(config.d_model**-0.5) if scaled else None

    def block(
        self, block: Block, hidden: Tensor, attend: Attend, cross_attend: Attend | None = None
    ) -> Tensor:
        """One encoder block or, with `cross_attend`, one decoder block."""
        hidden = self._sublayer(block.attention, hidden, attend)
        if block.cross_attention is not None and cross_attend is not None:
            hidden = self._sublayer(block.cross_attention, hidden, cross_attend)
        return self._sublayer(block.feed_forward, hidden, self._activation)

    def attend(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        bias: Tensor,
        hook: WeightsHook | None = None,
    ) -> Tensor:
        """Attention over [sequence, head, position, width]. `hook` gets the weights."""
        if hook:
            weights = (query @ key.mT).add_(bias).softmax(-1, dtype=torch.float32)
            hook(weights)
            return self.drop(weights.to(value.dtype)) @ value
        if query.device.type in _UNFUSED_TRAINING and (self._dropout or torch.is_grad_enabled()):
            return self.drop((query @ key.mT).add_(bias).softmax(-1)) @ value
        return kernels.fused_attention(query, key, value, bias, self._dropout)

    def position_bias(self, stack: Any, length: int, *, last_only: bool = False) -> Tensor:
        """[1, heads, queries, keys], for all `length` queries or for the last."""
        attention = stack.block[0].layer[0].SelfAttention
        first = length - 1 if last_only else 0
        bias: Tensor = attention.compute_bias(length - first, length, past_seen_tokens=first)
        # Fused attention needs the keys to be the innermost dimension.
        return bias.to(self.dtype).contiguous()

    def scale_output(self, decoded: Tensor) -> Tensor:
        """The decoder's last hidden states as the output layer takes them."""
        return decoded * self._output_scale if self._output_scale else decoded

    def norm(self, weight: Tensor, hidden: Tensor) -> Tensor:
        return kernels.rms_norm(hidden, weight, self._epsilon).to(self.dtype)

    def drop(self, inputs: Tensor) -> Tensor:
        return kernels.dropout(inputs, self._dropout)

    def _sublayer(self, weights: Sublayer, hidden: Tensor, mix: Attend) -> Tensor:
        mixed = mix(kernels.linear(self.norm(weights.norm, hidden), *weights.before))
        return hidden + self.drop(kernels.linear(mixed, *weights.after))

    def _activation(self, wide: Tensor) -> Tensor:
        if self._is_relu:
            # ReLU and dropout commute, and in this order they keep one wide tensor less.
            return self.drop(wide).relu_()
        if self._is_gated:
            gate, linear = wide.chunk(2, dim=1)
            return self.drop(self._activate(gate) * linear)
        return self.drop(self._activate(wide))
