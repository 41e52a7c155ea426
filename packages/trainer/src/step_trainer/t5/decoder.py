"""T5's decoder, a few positions at a time, with a cache of keys and values."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from step_trainer.t5.blocks import Source, T5Layers
from step_trainer.t5.positions import Positions, place_tokens
from step_trainer.t5.weights import Sublayer, T5Weights

_Where = Positions[Tensor]
_CACHE_GROWTH = 32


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
        config = t5.config
        self._t5 = t5
        self._layers = layers
        self._weights = weights
        self._sources = sources
        self._beams = beams
        self._position = 0
        self._head_shape = config.num_heads, config.d_kv
        bias = layers.position_bias(t5.decoder, -torch.arange(longest + 1, device=t5.device))
        # By how far a key lies behind its query. The last is for the keys that lie ahead.
        self._bias = functional.pad(bias, (0, 1), value=-torch.inf)
        rows = len(sources[0].mask) * beams
        # [row, keys or values, head, position, width]. It grows as the outputs do.
        shape = rows, 2, config.num_heads, 0, config.d_kv
        self._caches = [source.keys.new_empty(shape) for source in sources]
        self.start = torch.full([rows], config.decoder_start_token_id, device=t5.device)
        self.eos_id: int = config.eos_token_id
        self.forced = 0

    def step(self, tokens: Tensor) -> Tensor:
        starts = [self._position] * len(tokens)
        self._position += 1
        return self.read(tokens[:, None].tolist(), starts)

    def read(self, tokens: Sequence[Sequence[int]], starts: Sequence[int]) -> Tensor:
        layers = self._layers
        placed = place_tokens([len(row) for row in tokens], starts)
        where = _Where(*(torch.from_numpy(part).to(self.start.device) for part in placed))
        # What a wrong draft has left in the cache is overwritten, or lies ahead.
        bias = self._bias[:, where.distances].transpose(0, 1).contiguous()
        self._make_room(bias.shape[3])
        hidden = self._t5.shared(self.start.new_tensor(list(chain.from_iterable(tokens))))
        for block, cache, source in zip(
            self._weights.decoder, self._caches, self._sources, strict=True
        ):
            assert block.cross_attention is not None
            hidden += self._self_attention(block.attention, hidden, cache, bias, where)
            query = layers.project_in(block.cross_attention, hidden)
            hidden += layers.project_out(block.cross_attention, self._attend(query, source, where))
            hidden += layers.feed_forward(block.feed_forward, hidden)
        decoded = layers.norm(self._t5.decoder.final_layer_norm.weight, hidden)
        is_greedy = self._beams == 1
        return layers.logits(layers.scale_output(decoded), self._weights.output, is_greedy)

    def keep(self, rows: Tensor, inputs: Tensor | None) -> None:
        # One at a time, so that little is held twice.
        for n, source in enumerate(self._sources):
            self._caches[n] = self._caches[n].index_select(0, rows)
            if inputs is not None:
                self._sources[n] = Source._make(part.index_select(0, inputs) for part in source)

    def _make_room(self, positions: int) -> None:
        if (lacking := positions - self._caches[0].shape[3]) > 0:
            growth = max(lacking, _CACHE_GROWTH, positions // 4)
            for n, cache in enumerate(self._caches):
                self._caches[n] = functional.pad(cache, (0, 0, 0, growth))

    def _self_attention(
        self, weights: Sublayer, hidden: Tensor, cache: Tensor, bias: Tensor, where: _Where
    ) -> Tensor:
        projected = self._layers.project_in(weights, hidden).view(-1, 3, *self._head_shape)
        cache[where.rows, :, :, where.positions] = projected[:, 1:]
        keys, values = cache.narrow(3, 0, bias.shape[3]).unbind(1)
        mixed = self._attend(projected[:, 0], Source(keys, values, bias), where)
        return self._layers.project_out(weights, mixed)

    def _attend(self, query: Tensor, source: Source, where: _Where) -> Tensor:
        is_padded = where.token_of_slot.shape != where.slot_of_token.shape
        if is_padded:
            query = query[where.token_of_slot]
        query = query.view(len(source.keys), -1, *self._head_shape).transpose(1, 2)
        mixed = self._layers.attend(query, *source).transpose(1, 2).flatten(2).flatten(0, 1)
        return mixed[where.slot_of_token] if is_padded else mixed
