"""The backbones for all other models, which run on padded batches through transformers itself."""

import inspect
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.modeling_outputs import BaseModelOutput

from step_trainer.backbone import Backbone, Decoder, Frame, Setup, TrainingPass
from step_trainer.data.cutting import Shape
from step_trainer.data.examples import EncodedExample
from step_trainer.data.micro_batches import MicroBatch, collate
from step_trainer.hardware import forked_randomness, without_cudnn_attention
from step_trainer.stock import decoders, hooks
from step_trainer.stock.hooks import Inputs

# A padding token passes through every layer, which takes about as long as this many pairs do.
_PAIRS_IN_A_TOKEN = 600
# The lengths at which the memory for a token is measured.
_SHORT = 4
_LONG = 12
# Unfused attention keeps its weights before and after dropout, and the dropout's mask.
_BYTES_FOR_A_PAIR = 12


class StockBackbone(ABC):
    """What decoder-only and sequence-to-sequence models have in common as a `Backbone`."""

    frame: Frame

    def __init__(self, setup: Setup) -> None:
        config = setup.network.config.get_text_config()
        self._setup = setup
        self._network = setup.network
        self._config = config
        self.token_embeddings: nn.Embedding = setup.network.get_input_embeddings()
        self._layers = config.num_hidden_layers
        self._heads = getattr(config, "num_attention_heads", 0)
        self._positions: int = getattr(config, "max_position_embeddings", None) or sys.maxsize
        self._measured: tuple[int, int] | None = None

    def joined_weights(self) -> list[nn.Parameter]:
        return []

    def refresh(self) -> None:  # noqa: B027
        """transformers reads the weights anew in every pass."""

    def train_on(
        self, micro: MicroBatch, recompute: bool = False, vocabulary: Tensor | None = None
    ) -> TrainingPass:
        hooks.set_training(self._network, self._setup.dropout, recompute)
        bf16_on_cpu = self._setup.dtype == torch.bfloat16 and self._network.device.type == "cpu"
        # A recomputation would run outside the context, and so differ from the first pass.
        attention = hooks.AttentionInFp32() if bf16_on_cpu and not recompute else nullcontext()
        with self._precision(), attention:
            logits = self._teacher_force(micro).float()
        loss = functional.cross_entropy(logits, micro.target_ids, reduction="sum")
        return TrainingPass(loss, encoded=loss.new_empty(0), attention={})

    def logits(self, micro: MicroBatch) -> Iterator[Tensor]:
        hooks.set_inference(self._network)
        with self._precision():
            logits = [self._teacher_force(micro).float()]
        yield logits.pop()  # A variable would keep them while the caller goes on.

    def padding_cost(self, shape: Shape) -> int:
        padding = sum(self._padded_tokens(shape)) - shape.source_tokens - shape.target_tokens
        return _PAIRS_IN_A_TOKEN * (padding - self._start_tokens * shape.examples)

    def workspace_bytes(self) -> int:
        self._token_bytes()  # Now, and not later in the thread that cuts batches during a step.
        if self._setup.dtype == torch.float32:
            return 0
        # Autocast keeps a copy of each weight.
        return int(self._setup.dtype.itemsize * self._network.num_parameters())

    def activation_bytes(self, shape: Shape, recompute: bool) -> int:
        sources, targets = self._padded_tokens(shape)
        source_token_bytes, target_token_bytes = self._token_bytes()
        vocabulary, width = self.token_embeddings.weight.shape
        if self._network.config.is_encoder_decoder:
            stacks = 2
            length = shape.longest_source + shape.longest_target
        else:
            stacks = 1
            length = shape.longest
        logit_bytes = 4 * vocabulary
        attention = shape.examples * self._heads * (length + 1) ** 2 * _BYTES_FOR_A_PAIR
        states = sources * source_token_bytes + targets * (target_token_bytes - logit_bytes)
        one_layer = states / self._layers + attention
        # The backward pass takes as much again for one layer, and twice as much for the logits.
        if recompute:
            layer_inputs = 4 * width * self._layers * (sources + targets) * stacks
            all_layers = 2 * one_layer + layer_inputs
        else:
            all_layers = (self._layers + 1) * one_layer
        return int(all_layers + 3 * logit_bytes * targets)

    def decoding_bytes(self, shape: Shape, beams: int) -> int:
        vocabulary, width = self.token_embeddings.weight.shape
        source = shape.longest_source
        cache = 8 * self._layers * width * (source + shape.longest_target)
        reading = source * (80 * width + 12 * self._heads * source)
        return int(shape.examples * beams * (cache + reading + 12 * vocabulary))

    @abstractmethod
    def _teacher_force(self, micro: MicroBatch) -> Tensor:
        """The logits of the target tokens, end to end."""

    @abstractmethod
    def _padded_tokens(self, shape: Shape) -> tuple[int, int]:
        """The positions that cost as much as a source's, and those that cost as a target's."""

    def _token_bytes(self) -> tuple[int, int]:
        """What the backward pass keeps for a source token, and for a target token.

        We do not know the network's layers, so we measure them.
        """
        if self._measured is None:
            least = self._kept_bytes(_SHORT, _SHORT)
            for_source = self._kept_bytes(_LONG, _SHORT) - least
            for_target = self._kept_bytes(_SHORT, _LONG) - least
            self._measured = for_source // (_LONG - _SHORT), for_target // (_LONG - _SHORT)
        return self._measured

    def _kept_bytes(self, source: int, target: int) -> int:
        device = self._network.device
        kept: set[torch.UntypedStorage] = set()
        rule = torch.zeros_like(self.token_embeddings.weight[:1], requires_grad=True)
        backbone = type(self)(self._setup._replace(prefix_vectors=lambda _: rule, dropout=0.1))
        micro = collate([EncodedExample([(0, 0)], [0] * source, [0] * target)], 0).to(device)

        def keep(tensor: Tensor) -> Tensor:
            kept.add(tensor.untyped_storage())
            return tensor.detach()

        with (
            torch.enable_grad(),
            forked_randomness(device),
            torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor),
        ):
            backbone.train_on(micro)
        return sum(storage.nbytes() for storage in kept)

    @property
    def _start_tokens(self) -> int:
        """The number of start tokens before a sequence."""
        return 0 if self.frame.start is None else 1

    def _source(self, micro: MicroBatch) -> Inputs:
        """The sources with their prefixes, within the frame."""
        vectors = self._setup.prefix_vectors(micro)
        count = 0 if vectors is None else len(vectors)
        # The order counts all the vectors first, and then all the tokens.
        order = micro.source_order
        ids = micro.source.pad(functional.pad(micro.source_ids, (count, 0))[order])
        vector_rows = micro.source.pad(torch.where(order < count, order + 1, 0))
        lengths = micro.source.real.sum(1)
        ids.scatter_(1, lengths[:, None] - 1, self.frame.end)
        inputs = Inputs(ids, vector_rows, lengths, vectors)
        return inputs.widened(self._start_tokens, 0, self.frame.start or 0)

    @contextmanager
    def _precision(self) -> Iterator[None]:
        """Every forward pass runs within this. It also keeps attention away from cuDNN."""
        device = self._network.device.type
        in_bf16 = self._setup.dtype == torch.bfloat16
        with torch.autocast(device, torch.bfloat16, in_bf16), without_cudnn_attention():
            yield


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
        return max(0, self._positions - self._start_tokens - source_positions)

    def _teacher_force(self, micro: MicroBatch) -> Tensor:
        source_width = micro.source.real.shape[1]
        target_width = micro.target.real.shape[1]
        inputs = self._source(micro).widened(0, micro.longest - source_width)
        rows = micro.target.slot_of_token // target_width
        positions = inputs.lengths[rows] + micro.target.slot_of_token % target_width
        inputs.ids[rows, positions] = micro.target_ids
        # Nothing follows the last token, so it need not be read.
        return self._logits_at(inputs.widened(0, -1), rows, positions - 1)

    def _logits_at(self, inputs: Inputs, rows: Tensor, positions: Tensor) -> Tensor:
        # Padding follows the tokens, so the causal mask hides it too.
        with (
            hooks.inserting_vectors(self.token_embeddings, inputs),
            hooks.logits_only_at(self._network, lambda hidden: hidden[rows, positions]),
        ):
            logits: Tensor = self._network(input_ids=inputs.ids, use_cache=False).logits
        return logits.squeeze(0)

    def decoder(self, micro: MicroBatch, beams: int, longest: int, cached: bool = True) -> Decoder:
        hooks.set_inference(self._network)
        eos_id = self._setup.eos_id
        source = self._source(micro)
        rows = torch.arange(len(source.ids), device=source.ids.device)
        source = source.take(rows.repeat_interleave(beams))
        takes_positions = "position_ids" in inspect.signature(self._network.forward).parameters
        if cached and takes_positions and decoders.cache_name(self._network):
            return decoders.CachedCausalDecoder(
                self._network, source, eos_id, self._precision, self._positions
            )
        return decoders.RereadingDecoder(self._last_logits, source, eos_id, self._positions)

    def _last_logits(self, inputs: Inputs) -> Tensor:
        rows = torch.arange(len(inputs.ids), device=inputs.ids.device)
        with self._precision():
            return self._logits_at(inputs, rows, inputs.lengths - 1)

    def _padded_tokens(self, shape: Shape) -> tuple[int, int]:
        positions = shape.examples * (self._start_tokens + shape.longest)
        return positions - shape.target_tokens, shape.target_tokens


class StockSeq2Seq(StockBackbone):
    """A model that has a start token, as BART has `<s>`, gets it before source and target."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        config = self._config
        start = getattr(config, "bos_token_id", None)
        is_own_token = start not in (config.pad_token_id, setup.eos_id)
        self.frame = Frame(start if is_own_token else None, setup.eos_id)
        self._opening: list[Any] = [config.decoder_start_token_id]
        if self.frame.start is not None:
            self._opening.append(self.frame.start)

    def longest_target(self, source_positions: int) -> int:
        room = self._positions - self._start_tokens
        return room if source_positions <= room else 0

    def _teacher_force(self, micro: MicroBatch) -> Tensor:
        source = self._source(micro)
        encoded: Any = self._encode(source)
        shifted = micro.target.pad(micro.target_ids)[:, :-1]
        for token in reversed(self._opening):
            shifted = functional.pad(shifted, (1, 0), value=token)

        def at_target_tokens(hidden: Tensor) -> Tensor:
            return hidden[:, self._start_tokens :].flatten(0, 1)[micro.target.slot_of_token]

        with hooks.logits_only_at(self._network, at_target_tokens):
            logits: Tensor = self._network(
                encoder_outputs=BaseModelOutput(encoded),
                attention_mask=source.mask,
                decoder_input_ids=shifted,
                use_cache=False,
            ).logits
        return logits.squeeze(0)

    def _encode(self, source: Inputs) -> Tensor:
        encoder = self._network.get_encoder()
        with hooks.inserting_vectors(encoder.get_input_embeddings(), source):
            encoded: Tensor = encoder(input_ids=source.ids, attention_mask=source.mask)[0]
        return encoded

    def decoder(self, micro: MicroBatch, beams: int, longest: int) -> Decoder:
        hooks.set_inference(self._network)
        source = self._source(micro)
        with self._precision():
            encoded = self._encode(source)
        encoded = encoded.repeat_interleave(beams, 0)
        mask = source.mask.repeat_interleave(beams, 0)
        return decoders.CachedSeq2SeqDecoder(
            self._network, encoded, mask, self._opening, self._setup.eos_id, self._precision
        )

    def _padded_tokens(self, shape: Shape) -> tuple[int, int]:
        sources = shape.examples * (self._start_tokens + shape.longest_source)
        return sources, shape.examples * (self._start_tokens + shape.longest_target)


def stock_backbone(setup: Setup) -> Backbone:
    return StockSeq2Seq(setup) if setup.network.config.is_encoder_decoder else StockCausal(setup)
