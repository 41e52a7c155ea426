"""T5's layers over real tokens only. They borrow the weights of a transformers model."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from step_trainer.backbones import kernels

Attend = Callable[[Any, Tensor], Tensor]
"""From an attention module and its normalised input to its heads' outputs, side by side."""

# The CPU's fused attention has neither dropout nor a gradient for the position bias.
_UNFUSED_TRAINING = ("cpu",)


class T5Layers:
    """Matrix multiplications run in `dtype`. Weights, residuals, norms and loss stay in fp32."""

    def __init__(self, t5: Any, dtype: torch.dtype, dropout: float, compiled: bool) -> None:
        self.t5, self._config, self.dtype, self._dropout = t5, t5.config, dtype, dropout
        self._norm = _compiled_norm() if compiled else _norm
        self._cast_weights: dict[Tensor, Tensor] = {}

    def block(
        self, block: Any, hidden: Tensor, attend: Attend, cross_attend: Attend | None = None
    ) -> Tensor:
        """One encoder block or, with `cross_attend`, one decoder block."""
        first, second = block.layer[0], block.layer[1]
        hidden = self._attention(first.SelfAttention, first.layer_norm, hidden, attend)
        if cross_attend:
            hidden = self._attention(
                second.EncDecAttention, second.layer_norm, hidden, cross_attend
            )
        return self._feed_forward(block.layer[-1], hidden)

    def attend(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        bias: Tensor,
        hook: Callable[[Tensor], None] | None = None,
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

    def logits(self, decoded: Tensor) -> Tensor:
        return self.linear(self.t5.lm_head, self._scale_output(decoded))

    def summed_loss(self, decoded: Tensor, labels: Tensor, vocabulary: Tensor | None) -> Tensor:
        weight = self._weight(self.t5.lm_head)
        if vocabulary is not None:
            weight, labels = weight[vocabulary], torch.searchsorted(vocabulary, labels)
        return kernels.summed_cross_entropy(self._scale_output(decoded), weight, labels)

    def linear(self, module: Any, inputs: Tensor) -> Tensor:
        return kernels.linear(inputs, self._weight(module))

    def norm(self, module: Any, hidden: Tensor) -> Tensor:
        return self._norm(hidden, module.weight, module.variance_epsilon, self.dtype)

    def drop(self, inputs: Tensor) -> Tensor:
        return kernels.dropout(inputs, self._dropout)

    def _attention(self, attention: Any, norm: Any, hidden: Tensor, attend: Attend) -> Tensor:
        mixed = attend(attention, self.norm(norm, hidden))
        return hidden + self.drop(self.linear(attention.o, mixed))

    def _feed_forward(self, layer: Any, hidden: Tensor) -> Tensor:
        dense, normed = layer.DenseReluDense, self.norm(layer.layer_norm, hidden)
        if self._config.feed_forward_proj == "relu":
            # ReLU and dropout commute, and in this order they keep one wide tensor less.
            inner = self.drop(self.linear(dense.wi, normed)).relu_()
        elif self._config.is_gated_act:
            gate = self._activate(dense, self.linear(dense.wi_0, normed))
            inner = self.drop(gate * self.linear(dense.wi_1, normed))
        else:
            inner = self.drop(self._activate(dense, self.linear(dense.wi, normed)))
        return hidden + self.drop(self.linear(dense.wo, inner))

    def _activate(self, dense: Any, inputs: Tensor) -> Tensor:
        if self._config.dense_act_fn == "gelu_new":
            return functional.gelu(inputs, approximate="tanh")
        activated: Tensor = dense.act(inputs)
        return activated

    def _scale_output(self, decoded: Tensor) -> Tensor:
        scaled = getattr(self._config, "scale_decoder_outputs", False)
        return decoded * float(self._config.d_model**-0.5) if scaled else decoded

    def _weight(self, module: Any) -> Tensor:
        if module.weight not in self._cast_weights:
            self._cast_weights[module.weight] = module.weight.to(self.dtype)
        return self._cast_weights[module.weight]


def _norm(hidden: Tensor, weight: Tensor, epsilon: float, dtype: torch.dtype) -> Tensor:
    return functional.rms_norm(hidden, weight.shape, weight, epsilon).to(dtype)


@cache
def _compiled_norm() -> Callable[[Tensor, Tensor, float, torch.dtype], Tensor]:
    return torch.compile(_norm, dynamic=True)
