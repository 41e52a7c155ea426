"""T5's decoder, a few positions at a time, with a cache of keys and values."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from step_trainer.batches import Padding, padding_of
from step_trainer.t5.blocks import Source, T5Layers
from step_trainer.t5.weights import Sublayer, T5Weights

_CACHE_GROWTH = 32


class _Pass(NamedTuple):
    """Where the tokens of one pass belong. They stand end to end."""

    rows: Tensor
    positions: Tensor
    padding: Padding | None
    """None if all rows have as many tokens."""
    bias: Tensor


class CachedT5Decoder:
    """A `DraftReader`. The beams of one input share its `sources`, one for each block."""

    def __init__(
        self,
        t5: Any,
        layers: T5Layers,
        weights: T5Weights,
        sources: list[Source],
        beams: int,
        longest: int,
    ) -> None:
        self._t5, self._layers, self._weights, config = t5, layers, weights, t5.config
        self._sources, self._beams, self._position = sources, beams, 0
        self._head_shape = config.num_heads, config.d_kv
        bias = layers.position_bias(t5.decoder, -torch.arange(longest + 1, device=t5.device))
        # By how far a key lies behind its query. The last is for the keys that lie ahead.
        self._bias = functional.pad(bias, (0, 1), value=-torch.inf)
        rows = len(sources[0].mask) * beams
        shape = rows, 2, config.num_heads, 0, config.d_kv
        self._caches = [source.keys.new_empty(shape) for source in sources]
        self.start = torch.full([rows], config.decoder_start_token_id, device=t5.device)
        self.eos_id: int = config.eos_token_id
        self.forced = 0

    def step(self, tokens: Tensor) -> Tensor:
        self._position += 1
        return self.read(tokens[:, None].tolist(), [self._position - 1] * len(tokens))

    def read(self, tokens: Sequence[Sequence[int]], starts: Sequence[int]) -> Tensor:
        layers, where = self._layers, self._place(list(map(len, tokens)), starts)
        hidden = self._t5.shared(self.start.new_tensor(list(chain.from_iterable(tokens))))
        for block, cache, source in zip(
            self._weights.decoder, self._caches, self._sources, strict=True
        ):
            assert block.cross_attention is not None
            hidden += self._self_attention(block.attention, hidden, cache, where)
            query = layers.project_in(block.cross_attention, hidden)
            hidden += layers.project_out(block.cross_attention, self._attend(query, source, where))
            hidden += layers.feed_forward(block.feed_forward, hidden)
        decoded = layers.norm(self._t5.decoder.final_layer_norm.weight, hidden)
        return layers.logits(layers.scale_output(decoded), self._weights.output, self._beams == 1)

    def keep(self, rows: Tensor, inputs: Tensor | None) -> None:
        # One at a time, so that little is held twice.
        for n, source in enumerate(self._sources):
            self._caches[n] = self._caches[n].index_select(0, rows)
            if inputs is not None:
                self._sources[n] = Source._make(part.index_select(0, inputs) for part in source)

    def _place(self, counts: list[int], starts: Sequence[int]) -> _Pass:
        """Also makes room in the cache. What a wrong draft left there is masked or overwritten."""
        padding = padding_of(np.array(counts))
        padding = Padding._make(part.to(self.start.device) for part in padding)
        steps = torch.arange(max(counts), device=self.start.device)
        rows, offsets = padding.slot_of_token // len(steps), padding.slot_of_token % len(steps)
        queries = steps.new_tensor(starts)[:, None] + steps * padding.real
        keys = max(start + count for start, count in zip(starts, counts, strict=True))
        if (lacking := keys - self._caches[0].shape[3]) > 0:
            for n, cache in enumerate(self._caches):
                growth = max(lacking, _CACHE_GROWTH, keys // 4)
                self._caches[n] = functional.pad(cache, (0, 0, 0, growth))
        behind = (queries[:, :, None] - torch.arange(keys, device=steps.device)).clamp(min=-1)
        bias = self._bias[:, behind].transpose(0, 1).contiguous()
        is_even = min(counts) == max(counts)
        return _Pass(rows, queries[rows, offsets], None if is_even else padding, bias)

    def _self_attention(
        self, weights: Sublayer, hidden: Tensor, cache: Tensor, where: _Pass
    ) -> Tensor:
        projected = self._layers.project_in(weights, hidden).view(-1, 3, *self._head_shape)
        cache[where.rows, :, :, where.positions] = projected[:, 1:]
        keys, values = cache.narrow(3, 0, where.bias.shape[3]).unbind(1)
        mixed = self._attend(projected[:, 0], Source(keys, values, where.bias), where)
        return self._layers.project_out(weights, mixed)

    def _attend(self, query: Tensor, source: Source, where: _Pass) -> Tensor:
        if where.padding:
            query = query[where.padding.token_of_slot]
        query = query.view(len(source.keys), -1, *self._head_shape).transpose(1, 2)
        mixed = self._layers.attend(query, *source).transpose(1, 2).flatten(2).flatten(0, 1)
        return mixed[where.padding.slot_of_token] if where.padding else mixed
