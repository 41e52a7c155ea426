"""T5's forward pass over real tokens only. It borrows the weights of a transformers model."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from step_trainer.backbones import kernels
from step_trainer.data.examples import Grid

# The CPU's fused attention has neither dropout nor a gradient for the position bias.
_UNFUSED_TRAINING = ("cpu",)


class Heads:
    """Moves [token, heads * width] to the [sequence, head, position, width] of attention."""

    def __init__(self, grid: Grid, heads: int, dtype: torch.dtype) -> None:
        sequences, length = grid.real.shape
        head = torch.arange(heads, device=grid.real.device)
        slots = grid.slot_of_token[:, None]
        self._shape = sequences, heads, length
        self._to_grid = (grid.token_of_slot.view(-1, 1, length) * heads + head[:, None]).flatten()
        self._to_tokens = ((slots // length * heads + head) * length + slots % length).flatten()
        self._real = grid.real[:, None].expand(self._shape).reshape(-1, 1).to(dtype)
        self.length = length
        self.key_mask = grid.real[:, None, None].to(dtype).log()

    def split(self, tokens: Tensor) -> Tensor:
        rows = tokens.view(len(self._to_tokens), -1)
        return kernels.reorder(rows, self._to_grid, self._to_tokens).view(*self._shape, -1)

    def join(self, grid: Tensor) -> Tensor:
        rows = kernels.reorder(grid.flatten(0, 2), self._to_tokens, self._to_grid, self._real)
        return rows.view(-1, self._shape[1] * rows.shape[1])


class Forward:
    """One version of the weights, at one precision. Make a new one when the weights change.

    Products run in `dtype`. The weights, the residual stream, the norms and the loss stay in fp32.
    """

    def __init__(
        self, t5: Any, dtype: torch.dtype, dropout: float = 0.0, *, compiled: bool = False
    ) -> None:
        self.t5, self.config, self.dtype = t5, t5.config, dtype
        self._dropout = dropout
        self._norm = _compiled_norm() if compiled else _norm
        self._cast: dict[Tensor, Tensor] = {}

    def heads(self, grid: Grid) -> Heads:
        return Heads(grid, self.config.num_heads, self.dtype)

    def encode(self, inputs: Tensor, source: Heads, recompute: bool = False) -> Tensor:
        bias = self.position_bias(self.t5.encoder, source.length) + source.key_mask

        def layer(block: Any, hidden: Tensor) -> Tensor:
            hidden = self._self_attention(block.layer[0], hidden, source, bias)
            return self.feed_forward(block.layer[1], hidden)

        return self._stack(self.t5.encoder, layer, inputs, recompute)

    def decode(
        self, inputs: Tensor, target: Heads, encoded: Tensor, source: Heads, recompute: bool = False
    ) -> Tensor:
        # Padding follows a sequence's tokens, so the causal mask hides it too.
        bias = self.position_bias(self.t5.decoder, target.length)
        bias = bias + bias.new_full(bias.shape[2:], -torch.inf).triu(1)

        def layer(block: Any, hidden: Tensor) -> Tensor:
            hidden = self._self_attention(block.layer[0], hidden, target, bias)
            cross = block.layer[1].EncDecAttention
            query = target.split(self.linear(cross.q, self.norm(block.layer[1].layer_norm, hidden)))
            key, value = (source.split(self.linear(p, encoded)) for p in (cross.k, cross.v))
            mixed = target.join(self.attend(query, key, value, source.key_mask))
            hidden = hidden + self._drop(self.linear(cross.o, mixed))
            return self.feed_forward(block.layer[2], hidden)

        return self._stack(self.t5.decoder, layer, inputs, recompute)

    def logits(self, decoded: Tensor) -> Tensor:
        return self.linear(self.t5.lm_head, self._scaled(decoded))

    def summed_loss(self, decoded: Tensor, labels: Tensor) -> Tensor:
        weight = self._weight(self.t5.lm_head)
        return kernels.summed_cross_entropy(self._scaled(decoded), weight, labels)

    def linear(self, module: Any, inputs: Tensor) -> Tensor:
        return kernels.linear(inputs, self._weight(module))

    def norm(self, module: Any, hidden: Tensor) -> Tensor:
        return self._norm(hidden, module.weight, module.variance_epsilon, self.dtype)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
        if query.device.type in _UNFUSED_TRAINING and (self._dropout or torch.is_grad_enabled()):
            return self._drop((query @ key.mT).add_(bias).softmax(-1)) @ value
        return functional.scaled_dot_product_attention(
            query, key, value, bias, self._dropout, scale=1.0
        )

    def feed_forward(self, layer: Any, hidden: Tensor) -> Tensor:
        dense, normed = layer.DenseReluDense, self.norm(layer.layer_norm, hidden)
        if self.config.feed_forward_proj == "relu":
            # ReLU and dropout commute, and in this order they keep one wide tensor less.
            inner = self._drop(self.linear(dense.wi, normed)).relu_()
        elif self.config.is_gated_act:
            gate = self._activate(dense, self.linear(dense.wi_0, normed))
            inner = self._drop(gate * self.linear(dense.wi_1, normed))
        else:
            inner = self._drop(self._activate(dense, self.linear(dense.wi, normed)))
        return hidden + self._drop(self.linear(dense.wo, inner))

    def position_bias(self, stack: Any, length: int, *, last_only: bool = False) -> Tensor:
        """[1, heads, queries, keys], for all `length` queries or for the last."""
        attention = stack.block[0].layer[0].SelfAttention
        first = length - 1 if last_only else 0
        bias: Tensor = attention.compute_bias(length - first, length, past_seen_tokens=first)
        # Fused attention needs the keys to be the innermost dimension.
        return bias.to(self.dtype).contiguous()

    def _stack(
        self, stack: Any, layer: Callable[[Any, Tensor], Tensor], inputs: Tensor, recompute: bool
    ) -> Tensor:
        hidden = self._drop(inputs)
        for block in stack.block:
            if recompute:
                hidden = checkpoint(layer, block, hidden, use_reentrant=False)
            else:
                hidden = layer(block, hidden)
        return self._drop(self.norm(stack.final_layer_norm, hidden))

    def _self_attention(self, layer: Any, hidden: Tensor, heads: Heads, bias: Tensor) -> Tensor:
        own, normed = layer.SelfAttention, self.norm(layer.layer_norm, hidden)
        query, key, value = (heads.split(self.linear(p, normed)) for p in (own.q, own.k, own.v))
        mixed = heads.join(self.attend(query, key, value, bias))
        return hidden + self._drop(self.linear(own.o, mixed))

    def _activate(self, dense: Any, inputs: Tensor) -> Tensor:
        if self.config.dense_act_fn == "gelu_new":
            return functional.gelu(inputs, approximate="tanh")
        activated: Tensor = dense.act(inputs)
        return activated

    def _scaled(self, decoded: Tensor) -> Tensor:
        scaled = getattr(self.config, "scale_decoder_outputs", False)
        return decoded * float(self.config.d_model**-0.5) if scaled else decoded

    def _drop(self, inputs: Tensor) -> Tensor:
        return kernels.dropout(inputs, self._dropout)

    def _weight(self, module: Any) -> Tensor:
        if module.weight not in self._cast:
            self._cast[module.weight] = module.weight.to(self.dtype)
        return self._cast[module.weight]


def _norm(hidden: Tensor, weight: Tensor, epsilon: float, dtype: torch.dtype) -> Tensor:
    return functional.rms_norm(hidden, weight.shape, weight, epsilon).to(dtype)


@cache
def _compiled_norm() -> Callable[[Tensor, Tensor, float, torch.dtype], Tensor]:
    return torch.compile(_norm, dynamic=True)
