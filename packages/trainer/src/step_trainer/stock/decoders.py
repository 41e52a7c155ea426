"""The `Decoder`s of stock transformers models. Each row has its own copy of its source."""

import inspect
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.nn import functional
from transformers.modeling_outputs import BaseModelOutput

from step_trainer.stock.hooks import Inputs, inserting_vectors, logits_only_at

Precision = Callable[[], Any]
"""Makes the context in which the network runs."""


def cache_name(network: Any) -> str | None:
    """What the network calls its cache, which differs between versions of transformers."""
    parameters = inspect.signature(network.forward).parameters
    return next((name for name in ("cache", "past_key_values") if name in parameters), None)


class CachedSeq2SeqDecoder:
    """`opening` are the tokens that the decoder reads before it writes."""

    def __init__(
        self,
        network: Any,
        encoded: Tensor,
        mask: Tensor,
        opening: list[int],
        eos_id: int,
        precision: Precision,
    ) -> None:
        self._network = network
        self._encoded = encoded
        self._mask = mask
        self._precision = precision
        self._cache: Any = None
        self._cache_name = cache_name(network) or "past_key_values"
        self.eos_id = eos_id
        self.forced = len(opening) - 1
        for token in opening[:-1]:
            self.step(mask.new_full([len(mask)], token))
        self.start = mask.new_full([len(mask)], opening[-1])

    def step(self, tokens: Tensor) -> Tensor:
        with self._precision():
            output = self._network(
                encoder_outputs=BaseModelOutput(self._encoded),
                attention_mask=self._mask,
                decoder_input_ids=tokens[:, None],
                use_cache=True,
                **{self._cache_name: self._cache},
            )
        self._cache = output[self._cache_name]
        logits: Tensor = output.logits[:, -1]
        return logits

    def keep(self, rows: Tensor, inputs: Tensor | None) -> None:
        self._encoded = self._encoded[rows]
        self._mask = self._mask[rows]
        self._cache.reorder_cache(rows)


class CachedCausalDecoder:
    """The first step reads the sources, padded on the left so that they end together."""

    def __init__(
        self, network: Any, source: Inputs, eos_id: int, precision: Precision, positions: int
    ) -> None:
        self._network = network
        self._precision = precision
        self._last_position = positions - 1
        self._cache: Any = None
        self._cache_name = str(cache_name(network))
        self._mask = source.mask.flip(1)
        ids = source.ids.gather(1, self._position_ids())
        vector_rows = source.vector_rows.gather(1, self._position_ids())
        self._source = source._replace(ids=ids, vector_rows=vector_rows)
        self.eos_id = eos_id
        self.forced = 0
        self.start = ids[:, -1]

    def step(self, tokens: Tensor) -> Tensor:
        if self._cache is None:
            with inserting_vectors(self._network.get_input_embeddings(), self._source):
                return self._read(self._source.ids)
        self._mask = functional.pad(self._mask, (0, 1), value=1)
        return self._read(tokens[:, None])

    def keep(self, rows: Tensor, inputs: Tensor | None) -> None:
        self._mask = self._mask[rows]
        self._cache.reorder_cache(rows)

    def _read(self, ids: Tensor) -> Tensor:
        # A finished row stays in the batch for a while, and may run out of positions.
        position_ids = self._position_ids()[:, -ids.shape[1] :].clamp(max=self._last_position)
        with self._precision(), logits_only_at(self._network, lambda hidden: hidden[:, -1]):
            output = self._network(
                input_ids=ids,
                attention_mask=self._mask,
                position_ids=position_ids,
                use_cache=True,
                **{self._cache_name: self._cache},
            )
        self._cache = output[self._cache_name]
        logits: Tensor = output.logits[0]
        return logits

    def _position_ids(self) -> Tensor:
        return (self._mask.cumsum(1) - 1).clamp(min=0)


class RereadingDecoder:
    """Reads each whole sequence at every step, for a network without the usual cache."""

    def __init__(
        self, last_logits: Callable[[Inputs], Tensor], source: Inputs, eos_id: int, positions: int
    ) -> None:
        self._last_logits = last_logits
        self._inputs = source
        self._positions = positions
        self._has_started = False
        self.eos_id = eos_id
        self.forced = 0
        self.start = source.ids.gather(1, source.lengths[:, None] - 1)[:, 0]

    def step(self, tokens: Tensor) -> Tensor:
        if self._has_started:
            has_room = self._inputs.ids.shape[1] < self._positions
            inputs = self._inputs.widened(0, 1 if has_room else 0)
            ends = inputs.lengths.clamp(max=self._positions - 1)
            inputs.ids.scatter_(1, ends[:, None], tokens[:, None])
            self._inputs = inputs._replace(lengths=ends + 1)
        self._has_started = True
        return self._last_logits(self._inputs)

    def keep(self, rows: Tensor, inputs: Tensor | None) -> None:
        self._inputs = self._inputs.take(rows)
