"""T5's decoder, one position at a time, with a cache of keys and values."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from step_trainer.t5 import kernels
from step_trainer.t5.blocks import T5Layers
from step_trainer.t5.weights import Sublayer, T5Weights

_CACHE_GROWTH = 32


class CachedT5Decoder:
    """A `Decoder`. Both caches list each block's keys and then its values."""

    def __init__(
        self,
        t5: Any,
        layers: T5Layers,
        weights: T5Weights,
        source_cache: list[Tensor],
        source_mask: Tensor,
        beams: int,
        longest: int,
    ) -> None:
        self._t5, self._layers, self._weights, config = t5, layers, weights, t5.config
        self._source_mask, self._beams, self._position = source_mask, beams, 0
        self._head_shape = config.num_heads, config.d_kv
        self._bias = layers.position_bias(t5.decoder, longest, last_only=True)
        # The beams of one input share the keys and values of its source.
        self._source_cache = source_cache
        shape = len(source_mask) * beams, config.num_heads, 0, config.d_kv
        self._target_cache = [cached.new_empty(shape) for cached in source_cache]
        self.start = torch.full(shape[:1], config.decoder_start_token_id, device=t5.device)
        self.eos_id: int = config.eos_token_id
        self.forced = 0

    def step(self, tokens: Tensor) -> Tensor:
        layers, at = self._layers, self._position
        if at == self._target_cache[0].shape[2]:
            for n, cached in enumerate(self._target_cache):
                growth = max(_CACHE_GROWTH, at // 4)
                self._target_cache[n] = functional.pad(cached, (0, 0, 0, growth))
        bias = self._bias[..., -at - 1 :].clone()
        hidden = self._t5.shared(tokens)
        for n, block in enumerate(self._weights.decoder):
            hidden = hidden + self._self_attention(n, block.attention, hidden, bias)
            hidden = hidden + self._cross_attention(n, block.cross_attention, hidden)
            hidden = hidden + layers.feed_forward(block.feed_forward, hidden)
        self._position += 1
        decoded = layers.norm(self._t5.decoder.final_layer_norm.weight, hidden)
        return kernels.linear(layers.scale_output(decoded), self._weights.output)

    def keep(self, rows: Tensor, inputs: Tensor | None) -> None:
        for n, cached in enumerate(self._target_cache):
            self._target_cache[n] = cached.index_select(0, rows)
        if inputs is not None:
            self._source_mask = self._source_mask[inputs]
            for n, cached in enumerate(self._source_cache):
                self._source_cache[n] = cached.index_select(0, inputs)

    def _self_attention(self, n: int, weights: Sublayer, hidden: Tensor, bias: Tensor) -> Tensor:
        layers, at = self._layers, self._position
        projected = layers.project_in(weights, hidden)
        query, key, value = projected.view(-1, 3, *self._head_shape).unbind(1)
        keys, values = (cached[:, :, : at + 1] for cached in self._target_cache[2 * n : 2 * n + 2])
        keys[:, :, at], values[:, :, at] = key, value
        mixed = layers.attend(query[:, :, None], keys, values, bias)
        return layers.project_out(weights, mixed.reshape(len(hidden), -1))

    def _cross_attention(self, n: int, weights: Sublayer | None, hidden: Tensor) -> Tensor:
        assert weights is not None
        layers, (keys, values) = self._layers, self._source_cache[2 * n : 2 * n + 2]
        query = layers.project_in(weights, hidden).view(-1, self._beams, *self._head_shape)
        mixed = layers.attend(query.transpose(1, 2), keys, values, self._source_mask)
        return layers.project_out(weights, mixed.transpose(1, 2).reshape(len(hidden), -1))
