"""The backbones for all other models, which run on padded batches through transformers itself."""

import inspect
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from step_trainer.backbones.backbone import AttentionHook, Decoder, Frame, Setup, TrainingPass
from step_trainer.backbones.stock_decoders import (
    CachedCausalDecoder,
    CachedSeq2SeqDecoder,
    RereadingDecoder,
    cache_name,
)
from step_trainer.backbones.stock_hooks import (
    AttentionInFp32,
    Inputs,
    inserting_vectors,
    logits_only_at,
    set_training,
    watching_attention,
)
from step_trainer.backbones.stock_memory import StockMemory
from step_trainer.data.examples import MicroBatch
from step_trainer.data.micro_batches import Shape

# A padding token passes through every layer, which takes about as long as this many pairs do.
_PAIRS_IN_A_TOKEN = 600


class StockBackbone(ABC):
    """What decoder-only and sequence-to-sequence models have in common as a `Backbone`."""

    takes_guides = False
    frame: Frame

    def __init__(self, setup: Setup) -> None:
        self._setup, self._network = setup, setup.network
        self._config = config = setup.network.config.get_text_config()
        self.token_embeddings: nn.Embedding = setup.network.get_input_embeddings()
        self.attention_heads = config.num_hidden_layers, getattr(config, "num_attention_heads", 0)
        self._positions: int = getattr(config, "max_position_embeddings", None) or sys.maxsize
        self._memory = StockMemory(setup, type(self), self.attention_heads)

    def side_by_side(self) -> list[nn.Parameter]:
        return []

    def train_on(
        self, micro: MicroBatch, recompute: bool = False, vocabulary: Tensor | None = None
    ) -> TrainingPass:
        set_training(self._network, True, self._setup.dropout, recompute)
        bf16_on_cpu = self._setup.dtype == torch.bfloat16 and self._network.device.type == "cpu"
        # A recomputation would run outside the context, and so differ from the first pass.
        widens = bf16_on_cpu and not recompute
        with self._precision(), AttentionInFp32() if widens else nullcontext():
            logits = self._teacher_force(micro, None).float()
        loss = functional.cross_entropy(logits, micro.target_ids, reduction="sum")
        return TrainingPass(loss, loss.new_empty(0), {})

    def logits(self, micro: MicroBatch, hook: AttentionHook | None = None) -> Iterator[Tensor]:
        set_training(self._network, False, None, False)
        with self._precision():
            logits = [self._teacher_force(micro, hook).float()]
        yield logits.pop()

    def decoder(
        self, micro: MicroBatch, beams: int, longest: int, hook: AttentionHook | None = None
    ) -> Decoder:
        set_training(self._network, False, None, False)
        return self._decoder(micro, beams, hook)

    def encode(self, micro: MicroBatch, hook: AttentionHook | None = None) -> Tensor:
        set_training(self._network, False, None, False)
        with self._precision():
            hidden = self._read(self._source(micro), hook)[:, self._lead :]
        return hidden.flatten(0, 1)[micro.source.slot_of_token]

    def padding_cost(self, shape: Shape) -> int:
        padding = sum(self._padded_tokens(shape)) - shape.source_tokens - shape.target_tokens
        return _PAIRS_IN_A_TOKEN * (padding - self._lead * shape.examples)

    def workspace_bytes(self) -> int:
        return self._memory.workspace_bytes()

    def activation_bytes(self, shape: Shape, recompute: bool) -> int:
        return self._memory.activation_bytes(shape, *self._padded_tokens(shape), recompute)

    def decoding_bytes(self, shape: Shape, beams: int) -> int:
        return self._memory.decoding_bytes(shape, beams)

    @abstractmethod
    def longest_target(self, source_positions: int) -> int: ...

    @abstractmethod
    def _teacher_force(self, micro: MicroBatch, hook: AttentionHook | None) -> Tensor:
        """The logits of the target tokens, end to end."""

    @abstractmethod
    def _read(self, source: Inputs, hook: AttentionHook | None) -> Tensor:
        """The last hidden states of the padded sources."""

    @abstractmethod
    def _decoder(self, micro: MicroBatch, beams: int, hook: AttentionHook | None) -> Decoder: ...

    @abstractmethod
    def _padded_tokens(self, shape: Shape) -> tuple[int, int]:
        """The positions that cost as much as a source's, and those that cost as a target's."""

    @property
    def _lead(self) -> int:
        return int(self.frame.start is not None)

    def _source(self, micro: MicroBatch) -> Inputs:
        """The sources with their prefixes, within the frame."""
        vectors, order, pad = (
            self._setup.prefix_vectors(micro),
            micro.source_order,
            micro.source.pad,
        )
        count = 0 if vectors is None else len(vectors)
        ids, lengths = (
            pad(functional.pad(micro.source_ids, (count, 0))[order]),
            micro.source.real.sum(1),
        )
        ids.scatter_(1, lengths[:, None] - 1, self.frame.end)
        inputs = Inputs(ids, pad((order + 1) * (order < count)), lengths, vectors)
        return inputs.widened(self._lead, 0, self.frame.start or 0)

    def _precision(self) -> Any:
        dtype = self._setup.dtype
        return torch.autocast(self._network.device.type, torch.bfloat16, dtype == torch.bfloat16)


class StockCausal(StockBackbone):
    """A sequence is: start, prefix, source, a line break, target. Only the target has a loss.

    No text has a line break of its own, since the text codec writes that as a number.
    """

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        separator = setup.eos_id if setup.newline_id is None else setup.newline_id
        # These models park their attention on the first position, and so lose what stands there.
        self.frame = Frame(getattr(self._config, "bos_token_id", None), separator)

    def longest_target(self, source_positions: int) -> int:
        return max(0, self._positions - self._lead - source_positions)

    def _teacher_force(self, micro: MicroBatch, hook: AttentionHook | None) -> Tensor:
        sources, targets = micro.source.real.shape[1], micro.target.real.shape[1]
        inputs = self._source(micro).widened(0, micro.longest - sources)
        rows, places = micro.target.slot_of_token // targets, micro.target.slot_of_token % targets
        places = places + inputs.lengths[rows]
        inputs.ids[rows, places] = micro.target_ids
        # Nothing follows the last token, so it need not be read.
        return self._logits_at(inputs.widened(0, -1), rows, places - 1, hook, sources)

    def _logits_at(
        self, inputs: Inputs, rows: Tensor, places: Tensor, hook: AttentionHook | None, sources: int
    ) -> Tensor:
        with logits_only_at(self._network, lambda hidden: hidden[rows, places]):
            return self._run(inputs, hook, sources).squeeze(0)

    def _run(self, inputs: Inputs, hook: AttentionHook | None, sources: int) -> Tensor:
        # Padding follows the tokens, so the causal mask hides it too.
        with (
            inserting_vectors(self.token_embeddings, inputs),
            watching_attention(self._network, hook, self._lead, sources),
        ):
            logits: Tensor = self._network(input_ids=inputs.ids, use_cache=False).logits
        return logits

    def _read(self, source: Inputs, hook: AttentionHook | None) -> Tensor:
        seen = []

        def keep(hidden: Tensor) -> Tensor:
            seen.append(hidden)
            return hidden[0, :1]

        with logits_only_at(self._network, keep):
            self._run(source, hook, source.ids.shape[1] - self._lead)
        return seen[0]

    def _decoder(self, micro: MicroBatch, beams: int, hook: AttentionHook | None) -> Decoder:
        source, eos_id = self._source(micro), self._setup.eos_id
        source = source.take(torch.arange(len(source.ids) * beams).to(source.ids.device) // beams)
        parameters = inspect.signature(self._network.forward).parameters
        if hook is None and cache_name(self._network) and "position_ids" in parameters:
            positions = self._positions
            return CachedCausalDecoder(self._network, source, eos_id, self._precision, positions)

        def last_logits(inputs: Inputs) -> Tensor:
            rows = torch.arange(len(inputs.ids), device=inputs.ids.device)
            with self._precision():
                sources = micro.source.real.shape[1]
                return self._logits_at(inputs, rows, inputs.lengths - 1, hook, sources)

        return RereadingDecoder(last_logits, source, eos_id, self._positions, hook is not None)

    def _padded_tokens(self, shape: Shape) -> tuple[int, int]:
        positions = shape.examples * (self._lead + shape.longest)
        return positions - shape.target_tokens, shape.target_tokens


class StockSeq2Seq(StockBackbone):
    """A model that has a start token, as BART has `<s>`, gets it before source and target."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        config = self._config
        start = getattr(config, "bos_token_id", None)
        self.frame = Frame(
            None if start in (config.pad_token_id, setup.eos_id) else start, setup.eos_id
        )
        self._opening: list[Any] = [config.decoder_start_token_id, *[start] * self._lead]

    def longest_target(self, source_positions: int) -> int:
        return (
            self._positions - self._lead if self._lead + source_positions <= self._positions else 0
        )

    def _teacher_force(self, micro: MicroBatch, hook: AttentionHook | None) -> Tensor:
        source, shifted = self._source(micro), micro.target.pad(micro.target_ids)[:, :-1]
        encoded = self._read(source, hook)
        for token in reversed(self._opening):
            shifted = functional.pad(shifted, (1, 0), value=token)
        slots = micro.target.slot_of_token
        with logits_only_at(self._network, lambda h: h[:, self._lead :].flatten(0, 1)[slots]):
            logits: Tensor = self._network(
                encoder_outputs=(encoded,),
                attention_mask=source.mask,
                decoder_input_ids=shifted,
                use_cache=False,
            ).logits
        return logits.squeeze(0)

    def _read(self, source: Inputs, hook: AttentionHook | None) -> Tensor:
        encoder = self._network.get_encoder()
        with (
            inserting_vectors(encoder.get_input_embeddings(), source),
            watching_attention(encoder, hook, self._lead, source.ids.shape[1] - self._lead),
        ):
            encoded: Tensor = encoder(input_ids=source.ids, attention_mask=source.mask)[0]
        return encoded

    def _decoder(self, micro: MicroBatch, beams: int, hook: AttentionHook | None) -> Decoder:
        source = self._source(micro)
        with self._precision():
            encoded = self._read(source, hook)
        encoded, mask = (tensor.repeat_interleave(beams, 0) for tensor in (encoded, source.mask))
        return CachedSeq2SeqDecoder(
            self._network, encoded, mask, self._opening, self._setup.eos_id, self._precision
        )

    def _padded_tokens(self, shape: Shape) -> tuple[int, int]:
        sources = shape.examples * (self._lead + shape.longest_source)
        return sources, shape.examples * (self._lead + shape.longest_target)
