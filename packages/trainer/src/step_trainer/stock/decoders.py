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
        self._network, self._encoded, self._mask = network, encoded, mask
        self._cache: Any = None
        self._precision, self.eos_id = precision, eos_id
        self._cache_name, self.forced = cache_name(network) or "past_key_values", len(opening) - 1
        *read, self.start = (mask.new_full([len(mask)], token) for token in opening)
        for tokens in read:
            self.step(tokens)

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
        self._encoded, self._mask = self._encoded[rows], self._mask[rows]
        self._cache.reorder_cache(rows)


class CachedCausalDecoder:
    """The first step reads the sources, padded on the left so that they end together."""

    def __init__(
        self, network: Any, source: Inputs, eos_id: int, precision: Precision, positions: int
    ) -> None:
        self._network, self._precision, self._positions = network, precision, positions
        self._mask, self.eos_id = source.mask.flip(1), eos_id
        self._cache_name, self.forced = str(cache_name(network)), 0
        places = self._places()
        ids, rows = source.ids.gather(1, places), source.vector_rows.gather(1, places)
        self._source, self.start = source._replace(ids=ids, vector_rows=rows), ids[:, -1]
        self._cache: Any = None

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
        given = {"attention_mask": self._mask, self._cache_name: self._cache, "use_cache": True}
        # A finished row stays in the batch for a while, and may run out of positions.
        given["position_ids"] = self._places()[:, -ids.shape[1] :].clamp(max=self._positions - 1)
        with self._precision(), logits_only_at(self._network, lambda hidden: hidden[:, -1]):
            output = self._network(input_ids=ids, **given)
        self._cache = output[self._cache_name]
        logits: Tensor = output.logits[0]
        return logits

    def _places(self) -> Tensor:
        return (self._mask.cumsum(1) - 1).clamp(min=0)


class RereadingDecoder:
    """Reads each whole sequence at every step, for a network without the usual cache."""

    def __init__(
        self, last_logits: Callable[[Inputs], Tensor], source: Inputs, eos_id: int, positions: int
    ) -> None:
        self._last_logits, self._inputs, self._positions = last_logits, source, positions
        self._has_started, self.eos_id, self.forced = False, eos_id, 0
        self.start = source.ids.gather(1, source.lengths[:, None] - 1)[:, 0]

    def step(self, tokens: Tensor) -> Tensor:
        if self._has_started:
            inputs = self._inputs.widened(0, int(self._inputs.ids.shape[1] < self._positions))
            places = inputs.lengths.clamp(max=self._positions - 1)
            inputs.ids.scatter_(1, places[:, None], tokens[:, None])
            self._inputs = inputs._replace(lengths=places + 1)
        self._has_started = True
        return self._last_logits(self._inputs)

    def keep(self, rows: Tensor, inputs: Tensor | None) -> None:
        self._inputs = self._inputs.take(rows)
