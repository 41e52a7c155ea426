"""T5's layers, and a block of them, over real tokens only."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from step_trainer.data.micro_batches import Padding
from step_trainer.t5 import kernels
from step_trainer.t5.head_layout import join_heads, split_heads
from step_trainer.t5.sparse_relu import relu_feed_forward
from step_trainer.t5.weights import Block, Sublayer

WeightsHook = Callable[[Tensor], None]

# The CPU's fused attention has neither dropout nor a gradient for the position bias.
_UNFUSED_TRAINING = ("cpu",)
# What t5-small adds to its residual stream reaches 27,000, and fp16 ends at 65,504.
_FP16_HEADROOM = 32


class T5Layers:
    """Matrix multiplications run in `dtype`. Weights, residuals, norms and loss stay in fp32."""

    def __init__(self, t5: Any, dtype: torch.dtype, dropout: float) -> None:
        config = t5.config
        self.dtype = dtype
        self.heads: int = config.num_heads
        self._dropout = dropout
        self._epsilon = config.layer_norm_epsilon
        self._is_relu = config.feed_forward_proj == "relu"
        self._is_gated = config.is_gated_act
        self._activate = partial(functional.gelu, approximate="tanh")
        if config.dense_act_fn != "gelu_new" and not self._is_relu:
            self._activate = t5.encoder.block[0].layer[-1].DenseReluDense.act
        scaled = getattr(config, "scale_decoder_outputs", False)
        self._output_scale = float(config.d_model**-0.5) if scaled else None
        self._farthest = config.relative_attention_max_distance

    def linear(self, inputs: Tensor, *weights: Tensor) -> Tensor:
        return kernels.linear(inputs, *weights)

    def logits(self, decoded: Tensor, weight: Tensor, greedy: bool) -> Tensor:
        """For a `greedy` search, those that are far from the highest may be estimates."""
        return kernels.linear(decoded, weight)

    def project_in(self, sublayer: Sublayer, hidden: Tensor) -> Tensor:
        return self.linear(self.norm(sublayer.norm, hidden), *sublayer.before)

    def project_out(self, sublayer: Sublayer, mixed: Tensor) -> Tensor:
        return self._for_residual(self.linear(self._shrunk(mixed), *sublayer.after))

    def feed_forward(self, sublayer: Sublayer, hidden: Tensor) -> Tensor:
        if self._is_relu:
            (widen,) = sublayer.before
            (narrow,) = sublayer.after
            # ReLU passes a factor on, so it can be applied to the narrow input.
            inputs = self._shrunk(self.norm(sublayer.norm, hidden))
            return self._for_residual(relu_feed_forward(inputs, widen, narrow, self._dropout))
        wide = self.project_in(sublayer, hidden)
        if self._is_gated:
            gate, linear = wide.chunk(2, dim=1)
            active = self._activate(gate) * self._shrunk(linear)
        else:
            active = self._shrunk(self._activate(wide))
        return self._for_residual(self.linear(self.drop(active), *sublayer.after))

    def attend(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        bias: Tensor,
        hook: WeightsHook | None = None,
    ) -> Tensor:
        """Unscaled attention over [row, head, position, width]. `hook` gets the weights."""
        if hook:
            weights = _scores(query, key, bias).softmax(-1, dtype=torch.float32)
            hook(weights)
            return self.drop(weights.to(value.dtype)) @ value
        if query.device.type in _UNFUSED_TRAINING and (self._dropout or torch.is_grad_enabled()):
            return self.drop(_scores(query, key, bias).softmax(-1).to(value.dtype)) @ value
        fused = functional.scaled_dot_product_attention
        return fused(query, key, value, bias, self._dropout, scale=1.0)

    def position_bias(self, stack: Any, offsets: Tensor) -> Tensor:
        """[heads, *offsets.shape], for keys that lie so far after their queries."""
        table = stack.block[0].layer[0].SelfAttention.relative_attention_bias.weight
        if stack.is_decoder:
            buckets = self._bucket((-offsets).clamp(min=0), len(table))
        else:  # The second half of the table is for the keys that lie ahead.
            half = len(table) // 2
            buckets = self._bucket(offsets.abs(), half) + half * (offsets > 0)
        bias = functional.embedding(buckets, table)
        # Fused attention needs the keys to be the innermost dimension.
        return bias.movedim(-1, 0).to(self.dtype).contiguous()

    def scale_output(self, decoded: Tensor) -> Tensor:
        """The decoder's last hidden states as the output layer takes them."""
        return decoded * self._output_scale if self._output_scale else decoded

    def norm(self, weight: Tensor, hidden: Tensor) -> Tensor:
        return torch.rms_norm(hidden, weight.shape, weight, self._epsilon).to(self.dtype)

    def drop(self, inputs: Tensor) -> Tensor:
        return kernels.dropout(inputs, self._dropout)

    def _bucket(self, distances: Tensor, buckets: int) -> Tensor:
        """Half of the buckets hold one distance each, and the others grow logarithmically."""
        near = buckets // 2
        share = (distances.clamp(min=near) / near).log() / math.log(self._farthest / near)
        far = (near + (share * (buckets - near)).long()).clamp(max=buckets - 1)
        return distances.where(distances < near, far)

    def _shrunk(self, inputs: Tensor) -> Tensor:
        """The input of a sublayer's last product, small enough for that not to overflow."""
        return inputs / _FP16_HEADROOM if self.dtype == torch.float16 else inputs

    def _for_residual(self, product: Tensor) -> Tensor:
        """What a sublayer adds to the residual stream, from the product of a `_shrunk` input."""
        added = self.drop(product)
        return added.float() * _FP16_HEADROOM if self.dtype == torch.float16 else added


def _scores(query: Tensor, key: Tensor, bias: Tensor) -> Tensor:
    # In fp32, as fused attention has them. They are unscaled, so they can overflow in fp16, and
    # their rounding in bf16 can spoil the gradient of t5-small's first layer.
    return (query.float() @ key.float().mT).add_(bias)


class Source(NamedTuple):
    """What one decoder block attends to. Each is [row, head or 1, ...]."""

    keys: Tensor
    values: Tensor
    mask: Tensor


def run_block(
    layers: T5Layers,
    block: Block,
    hidden: Tensor,
    grid: Padding,
    bias: Tensor,
    source: Source | None,
    hook: WeightsHook | None = None,
) -> Tensor:
    """One block, as a function of tensors alone, so that torch.compile takes it whole.

    `bias` is that of self-attention: [row or 1, head, query, key].
    `hook` sees cross-attention if there is a `source`, and otherwise self-attention.
    """
    projected = layers.project_in(block.attention, hidden)
    query, key, value = split_heads(projected, grid, layers.heads, parts=3)
    mixed = layers.attend(query, key, value, bias, None if source else hook)
    hidden = hidden + layers.project_out(block.attention, join_heads(mixed, grid))
    if source and block.cross_attention:
        projected = layers.project_in(block.cross_attention, hidden)
        (query,) = split_heads(projected, grid, layers.heads)
        mixed = layers.attend(query, source.keys, source.values, source.mask, hook)
        hidden = hidden + layers.project_out(block.cross_attention, join_heads(mixed, grid))
    return hidden + layers.feed_forward(block.feed_forward, hidden)


def run_compiled_block(
    layers: T5Layers,
    block: Block,
    hidden: Tensor,
    grid: Padding,
    bias: Tensor,
    source: Source | None,
) -> Tensor:
    """`run_block`, compiled once for all sizes.

    `dynamic=True` would take the weights' sizes for variable too, and compile twice as often.
    """
    _mark_variable(hidden, 0)
    _mark_variable(bias, 0, 2, 3)
    _mark_variable(grid.real, 0, 1)
    _mark_variable(grid.token_of_slot, 0)
    _mark_variable(grid.slot_of_token, 0)
    if source is not None:
        # As views of all blocks' keys and values, each would have an offset of its own.
        source = Source(source.keys.clone(), source.values.clone(), source.mask)
        _mark_variable(source.keys, 0, 2)
        _mark_variable(source.values, 0, 2)
        _mark_variable(source.mask, 0, 2, 3)
    return _compiled()(layers, block, hidden, grid, bias, source)


def _mark_variable(tensor: Tensor, *dimensions: int) -> None:
    torch._dynamo.maybe_mark_dynamic(tensor, list(dimensions))


@cache
def _compiled() -> Callable[..., Tensor]:
    return torch.compile(run_block)
