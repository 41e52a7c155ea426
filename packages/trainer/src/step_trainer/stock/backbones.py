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

from step_datagen import EncodedExample
from step_trainer.backbone import Backbone, Decoder, Frame, Setup, TrainingPass
from step_trainer.data.cutting import Shape
from step_trainer.data.micro_batches import MicroBatch, collate
from step_trainer.hardware import forked_randomness, without_cudnn_attention
from step_trainer.stock import decoders, hooks
from step_trainer.stock.hooks import Inputs

# A padding token passes through every layer, which takes about as long as this many pairs do.
_PAIRS_IN_A_TOKEN = 600
_SHORT, _LONG = 4, 12
# Unfused attention keeps its weights before and after dropout, and the dropout's mask.
_BYTES_FOR_A_PAIR = 12


class StockBackbone(ABC):
    """What decoder-only and sequence-to-sequence models have in common as a `Backbone`."""

    frame: Frame

    def __init__(self, setup: Setup) -> None:
        self._setup, self._network = setup, setup.network
        self._config = config = setup.network.config.get_text_config()
        self.token_embeddings: nn.Embedding = setup.network.get_input_embeddings()
        self._layers = config.num_hidden_layers
        self._heads = getattr(config, "num_attention_heads", 0)
        self._positions: int = getattr(config, "max_position_embeddings", None) or sys.maxsize
        self._measured: list[int] = []

    def joined_weights(self) -> list[nn.Parameter]:
        return []

    def train_on(
        self, micro: MicroBatch, recompute: bool = False, vocabulary: Tensor | None = None
    ) -> TrainingPass:
        hooks.set_training(self._network, True, self._setup.dropout, recompute)
        bf16_on_cpu = self._setup.dtype == torch.bfloat16 and self._network.device.type == "cpu"
        # A recomputation would run outside the context, and so differ from the first pass.
        widens = bf16_on_cpu and not recompute
        with self._precision(), hooks.AttentionInFp32() if widens else nullcontext():
            logits = self._teacher_force(micro).float()
        loss = functional.cross_entropy(logits, micro.target_ids, reduction="sum")
        return TrainingPass(loss, loss.new_empty(0), {})

    def logits(self, micro: MicroBatch) -> Iterator[Tensor]:
        hooks.set_training(self._network, False, None, False)
        with self._precision():
            logits = [self._teacher_force(micro).float()]
        yield logits.pop()

    def padding_cost(self, shape: Shape) -> int:
        padding = sum(self._padded_tokens(shape)) - shape.source_tokens - shape.target_tokens
        return _PAIRS_IN_A_TOKEN * (padding - self._lead * shape.examples)

    def workspace_bytes(self) -> int:
        self._token_bytes()  # Now, and not later in the thread that cuts batches during a step.
        cast = self._setup.dtype != torch.float32
        return int(cast * self._setup.dtype.itemsize * self._network.num_parameters())

    def activation_bytes(self, shape: Shape, recompute: bool) -> int:
        (sources, targets), (of_source, of_target) = self._padded_tokens(shape), self._token_bytes()
        (vocabulary, width), layers = self.token_embeddings.weight.shape, self._layers
        stacks, logits = 1 + self._network.config.is_encoder_decoder, 4 * vocabulary
        length = shape.longest if stacks == 1 else shape.longest_source + shape.longest_target
        pairs = shape.examples * self._heads * (length + 1) ** 2 * _BYTES_FOR_A_PAIR
        layer = (sources * of_source + targets * (of_target - logits)) / layers + pairs
        # The backward pass of a layer takes as much again. So do the logits', twice.
        recomputed = 2 * layer + 4 * width * layers * (sources + targets) * stacks
        return int((recomputed if recompute else (layers + 1) * layer) + 3 * logits * targets)

    def decoding_bytes(self, shape: Shape, beams: int) -> int:
        (vocabulary, width), source = self.token_embeddings.weight.shape, shape.longest_source
        cache = 8 * self._layers * width * (source + shape.longest_target)
        reading = source * (80 * width + 12 * self._heads * source)
        return int(shape.examples * beams * (cache + reading + 12 * vocabulary))

    @abstractmethod
    def _teacher_force(self, micro: MicroBatch) -> Tensor:
        """The logits of the target tokens, end to end."""

    @abstractmethod
    def _padded_tokens(self, shape: Shape) -> tuple[int, int]:
        """The positions that cost as much as a source's, and those that cost as a target's."""

    def _token_bytes(self) -> list[int]:
        """What the backward pass keeps for a source token, and for a target token.

        We do not know the network's layers, so we measure them.
        """
        if not self._measured:
            least = self._kept_bytes(_SHORT, _SHORT)
            longer = self._kept_bytes(_LONG, _SHORT), self._kept_bytes(_SHORT, _LONG)
            self._measured = [(size - least) // (_LONG - _SHORT) for size in longer]
        return self._measured

    def _kept_bytes(self, source: int, target: int) -> int:
        device, kept = self._network.device, set[torch.UntypedStorage]()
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
    def _lead(self) -> int:
        return int(self.frame.start is not None)

    def _source(self, micro: MicroBatch) -> Inputs:
        """The sources with their prefixes, within the frame."""
        vectors = self._setup.prefix_vectors(micro)
        order, pad, lengths = micro.source_order, micro.source.pad, micro.source.real.sum(1)
        count = 0 if vectors is None else len(vectors)
        ids = pad(functional.pad(micro.source_ids, (count, 0))[order])
        ids.scatter_(1, lengths[:, None] - 1, self.frame.end)
        inputs = Inputs(ids, pad((order + 1) * (order < count)), lengths, vectors)
        return inputs.widened(self._lead, 0, self.frame.start or 0)

    @contextmanager
    def _precision(self) -> Iterator[None]:
        """Every forward pass runs within this, which so also chooses its attention."""
        device, in_bf16 = self._network.device.type, self._setup.dtype == torch.bfloat16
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
        return max(0, self._positions - self._lead - source_positions)

    def _teacher_force(self, micro: MicroBatch) -> Tensor:
        sources, targets = micro.source.real.shape[1], micro.target.real.shape[1]
        inputs = self._source(micro).widened(0, micro.longest - sources)
        rows, places = micro.target.slot_of_token // targets, micro.target.slot_of_token % targets
        places = places + inputs.lengths[rows]
        inputs.ids[rows, places] = micro.target_ids
        # Nothing follows the last token, so it need not be read.
        return self._logits_at(inputs.widened(0, -1), rows, places - 1)

    def _logits_at(self, inputs: Inputs, rows: Tensor, places: Tensor) -> Tensor:
        # Padding follows the tokens, so the causal mask hides it too.
        with (
            hooks.inserting_vectors(self.token_embeddings, inputs),
            hooks.logits_only_at(self._network, lambda hidden: hidden[rows, places]),
        ):
            logits: Tensor = self._network(input_ids=inputs.ids, use_cache=False).logits
        return logits.squeeze(0)

    def decoder(self, micro: MicroBatch, beams: int, longest: int, cached: bool = True) -> Decoder:
        hooks.set_training(self._network, False, None, False)
        source, eos_id, positions = self._source(micro), self._setup.eos_id, self._positions
        source = source.take(torch.arange(len(source.ids) * beams).to(source.ids.device) // beams)
        parameters = inspect.signature(self._network.forward).parameters
        if cached and decoders.cache_name(self._network) and "position_ids" in parameters:
            return decoders.CachedCausalDecoder(
                self._network, source, eos_id, self._precision, positions
            )
        return decoders.RereadingDecoder(self._last_logits, source, eos_id, positions)

    def _last_logits(self, inputs: Inputs) -> Tensor:
        rows = torch.arange(len(inputs.ids), device=inputs.ids.device)
        with self._precision():
            return self._logits_at(inputs, rows, inputs.lengths - 1)

    def _padded_tokens(self, shape: Shape) -> tuple[int, int]:
        positions = shape.examples * (self._lead + shape.longest)
        return positions - shape.target_tokens, shape.target_tokens


class StockSeq2Seq(StockBackbone):
    """A model that has a start token, as BART has `<s>`, gets it before source and target."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        config = self._config
        start = getattr(config, "bos_token_id", None)
        is_own_token = start not in (config.pad_token_id, setup.eos_id)
        self.frame = Frame(start if is_own_token else None, setup.eos_id)
        self._opening: list[Any] = [config.decoder_start_token_id, *[start] * self._lead]

    def longest_target(self, source_positions: int) -> int:
        room = self._positions - self._lead
        return room if source_positions <= room else 0

    def _teacher_force(self, micro: MicroBatch) -> Tensor:
        source, shifted = self._source(micro), micro.target.pad(micro.target_ids)[:, :-1]
        encoded: Any = self._encode(source)
        for token in reversed(self._opening):
            shifted = functional.pad(shifted, (1, 0), value=token)
        slots = micro.target.slot_of_token
        with hooks.logits_only_at(self._network, lambda h: h[:, self._lead :].flatten(0, 1)[slots]):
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
        hooks.set_training(self._network, False, None, False)
        source = self._source(micro)
        with self._precision():
            encoded = self._encode(source)
        encoded, mask = (tensor.repeat_interleave(beams, 0) for tensor in (encoded, source.mask))
        return decoders.CachedSeq2SeqDecoder(
            self._network, encoded, mask, self._opening, self._setup.eos_id, self._precision
        )

    def _padded_tokens(self, shape: Shape) -> tuple[int, int]:
        sources = shape.examples * (self._lead + shape.longest_source)
        return sources, shape.examples * (self._lead + shape.longest_target)


def stock_backbone(setup: Setup) -> Backbone:
    return (StockSeq2Seq if setup.network.config.is_encoder_decoder else StockCausal)(setup)
