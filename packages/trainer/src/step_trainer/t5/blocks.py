"""T5's layers, and a block of them, over real tokens only."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from step_trainer.hardware import without_cudnn_attention
from step_trainer.t5 import kernels
from step_trainer.t5.head_layout import HeadLayout
from step_trainer.t5.sparse_relu import relu_feed_forward
from step_trainer.t5.weights import Block, Sublayer

WeightsHook = Callable[[Tensor], None]

# The CPU's fused attention has neither dropout nor a gradient for the position bias.
_UNFUSED_TRAINING = ("cpu",)


class T5Layers:
    """Matrix multiplications run in `dtype`. Weights, residuals, norms and loss stay in fp32."""

    def __init__(self, t5: Any, dtype: torch.dtype, dropout: float) -> None:
        config = t5.config
        self.dtype, self._dropout, self._epsilon = dtype, dropout, config.layer_norm_epsilon
        self._is_relu, self._is_gated = config.feed_forward_proj == "relu", config.is_gated_act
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
        return self.drop(self.linear(mixed, *sublayer.after))

    def feed_forward(self, sublayer: Sublayer, hidden: Tensor) -> Tensor:
        if self._is_relu:
            norm, (widen,), (narrow,) = sublayer
            added = relu_feed_forward(self.norm(norm, hidden), widen, narrow, self._dropout)
            return self.drop(added)
        return self.project_out(sublayer, self._activation(self.project_in(sublayer, hidden)))

    def attend(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        bias: Tensor,
        hook: WeightsHook | None = None,
    ) -> Tensor:
        """Unscaled attention over [sequence, head, position, width]. `hook` gets the weights."""
        if hook:
            weights = (query @ key.mT).add_(bias).softmax(-1, dtype=torch.float32)
            hook(weights)
            return self.drop(weights.to(value.dtype)) @ value
        if query.device.type in _UNFUSED_TRAINING and (self._dropout or torch.is_grad_enabled()):
            return self.drop((query @ key.mT).add_(bias).softmax(-1)) @ value
        with without_cudnn_attention():
            fused = functional.scaled_dot_product_attention
            return fused(query, key, value, bias, self._dropout, scale=1.0)

    def position_bias(self, stack: Any, offsets: Tensor) -> Tensor:
        """[heads, *offsets.shape], for keys that lie so far after their queries."""
        table = stack.block[0].layer[0].SelfAttention.relative_attention_bias.weight
        buckets, first, distances = len(table), torch.zeros_like(offsets), (-offsets).clamp(min=0)
        if not stack.is_decoder:
            buckets //= 2
            first, distances = (offsets > 0) * buckets, offsets.abs()
        # Half of the buckets hold one distance each, and the others grow logarithmically.
        near = buckets // 2
        share = (distances.clamp(min=near) / near).log() / math.log(self._farthest / near)
        far = (near + (share * (buckets - near)).long()).clamp(max=buckets - 1)
        bias = functional.embedding(first + distances.where(distances < near, far), table)
        # Fused attention needs the keys to be the innermost dimension.
        return bias.movedim(-1, 0).to(self.dtype).contiguous()

    def scale_output(self, decoded: Tensor) -> Tensor:
        """The decoder's last hidden states as the output layer takes them."""
        return decoded * self._output_scale if self._output_scale else decoded

    def norm(self, weight: Tensor, hidden: Tensor) -> Tensor:
        return kernels.rms_norm(hidden, weight, self._epsilon).to(self.dtype)

    def drop(self, inputs: Tensor) -> Tensor:
        return kernels.dropout(inputs, self._dropout)

    def _activation(self, wide: Tensor) -> Tensor:
        if self._is_gated:
            gate, linear = wide.chunk(2, dim=1)
            return self.drop(self._activate(gate) * linear)
        return self.drop(self._activate(wide))


class Sequences(NamedTuple):
    """What all blocks of a stack know of their tokens."""

    one_part: HeadLayout
    three_parts: HeadLayout
    bias: Tensor
    """Of self-attention: [sequence or 1, head, query, key]."""


class Source(NamedTuple):
    """What one decoder block attends to. Each is [sequence, head or 1, ...]."""

    keys: Tensor
    values: Tensor
    mask: Tensor


def run_block(
    layers: T5Layers,
    block: Block,
    hidden: Tensor,
    sequences: Sequences,
    source: Source | None,
    hook: WeightsHook | None = None,
) -> Tensor:
    """One block, as a function of tensors alone, so that torch.compile takes it whole.

    `hook` sees cross-attention if there is a `source`, and otherwise self-attention.
    """
    (attention, feed_forward, cross_attention), layout = block, sequences.one_part
    query, key, value = sequences.three_parts.split(layers.project_in(attention, hidden))
    mixed = layers.attend(query, key, value, sequences.bias, None if source else hook)
    hidden = hidden + layers.project_out(attention, layout.join(mixed))
    if source and cross_attention:
        (query,) = layout.split(layers.project_in(cross_attention, hidden))
        mixed = layers.attend(query, *source, hook)
        hidden = hidden + layers.project_out(cross_attention, layout.join(mixed))
    return hidden + layers.feed_forward(feed_forward, hidden)


def run_compiled_block(
    layers: T5Layers, block: Block, hidden: Tensor, sequences: Sequences, source: Source | None
) -> Tensor:
    """`run_block`, compiled once for all sizes.

    It uses no CUDA graphs, since real batches come in hundreds of shapes, each one to record.
    `dynamic=True` would take the weights' sizes for variable too, and compile twice as often.
    """
    mark = torch._dynamo.maybe_mark_dynamic
    mark(hidden, 0)
    mark(sequences.bias, [0, 2, 3] if source is None else [2, 3])
    for layout in sequences.one_part, sequences.three_parts:
        for tensor, dimensions in zip(layout, ([1, 3], [0], [0, 2]), strict=True):
            mark(tensor, dimensions)
    if source is not None:
        # As views of all blocks' keys and values, each would have an offset of its own.
        source = Source(source.keys.clone(), source.values.clone(), source.mask)
        for tensor, position in zip(source, (2, 2, 3), strict=True):
            mark(tensor, [0, position])
    return _compiled()(layers, block, hidden, sequences, source)


@cache
def _compiled() -> Callable[..., Tensor]:
    return torch.compile(run_block)
