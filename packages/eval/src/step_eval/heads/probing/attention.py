"""Running a model with a hook on its attention, in batches that fit."""

import ctypes
import platform
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import product
from typing import TypeVar

import torch
from torch import Tensor

from step_datagen import EncodedExample
from step_datagen.batches.cutting import Shape, split_to_fit
from step_eval.heads.probing.hooks import AttentionHook, watching_attention
from step_trainer import Model, predicting
from step_trainer.backbone import Decoder
from step_trainer.batches import MicroBatch
from step_trainer.hardware import DTYPES, choose_precision, reporting_out_of_memory
from step_trainer.scoring import ExampleScore, score_examples
from step_trainer.stock.backbones import StockCausal

Item = TypeVar("Item")

_BATCH_POSITIONS = {"cpu": 2048, "cuda": 16384}


class _Seen(Exception):
    """Ends a pass once the hook has seen every layer."""


class AttentionProbe:
    """Runs a model without training it, with a hook that watches or changes its attention."""

    def __init__(self, model: Model, precision: str = "fp32") -> None:
        self.model = model
        self._backbone = model.backbone(DTYPES[choose_precision(precision, model.device)])
        config = model.network.config.get_text_config()
        self.layers: int = config.num_hidden_layers
        self.heads_per_layer: int = getattr(config, "num_attention_heads", 0)
        self.is_causal = not model.network.config.is_encoder_decoder
        self.heads = list(product(range(self.layers), range(self.heads_per_layer)))

    def batches(
        self, items: Iterable[Item], example_of: Callable[[Item], EncodedExample]
    ) -> Iterator[list[Item]]:
        """Cut `items`, in their order, into batches that the methods below can take."""

        device, held = self.model.device, sum(weight.nbytes for weight in self.model.parameters())
        room = predicting.cache_bytes(device, "auto", held + self._backbone.workspace_bytes())

        def lengths(item: Item) -> tuple[int, int]:
            return example_of(item).lengths(self.model.prefix_length)

        def fits(shape: Shape) -> bool:
            padded = shape.examples * (shape.longest_source + shape.longest_target)
            within_memory = self._backbone.activation_bytes(shape, recompute=True) <= room
            return padded <= _BATCH_POSITIONS[device.type] and (
                device.type == "cpu" or within_memory
            )

        for batch, _ in split_to_fit(items, lengths, fits):
            _release_freed_memory()
            yield batch

    def watch(self, examples: Sequence[EncodedExample], hook: AttentionHook) -> None:
        """Read the sources only, for the sake of the hook."""

        def until_the_last(layer: int, weights: Tensor) -> None:
            hook(layer, weights)
            if layer == self.layers - 1:
                raise _Seen

        with suppress(_Seen):
            self.logits([e._replace(target_ids=[0], guides=None) for e in examples], until_the_last)

    def logits(
        self, examples: Sequence[EncodedExample], hook: AttentionHook | None = None
    ) -> Tensor:
        """The teacher-forced logits of all target tokens, end to end."""
        with self._watching(examples, hook) as micro:
            return torch.cat(list(self._backbone.logits(micro)))

    def score(
        self, examples: Sequence[EncodedExample], hook: AttentionHook | None = None
    ) -> list[ExampleScore]:
        """Each example's loss and right tokens under teacher forcing."""
        with self._watching(examples, hook) as micro:
            return score_examples(self._backbone.logits(micro), micro)

    @torch.no_grad()
    @reporting_out_of_memory("running the model")
    def decode(
        self,
        examples: Sequence[EncodedExample],
        hook: AttentionHook | None = None,
        max_tokens: int | None = None,
    ) -> list[list[int]]:
        """Each example's greedy output, under the length limit of `Model.predict`."""
        limits = self.model.length_limits(self._backbone, examples, max_tokens)
        with self._watching(examples, hook) as micro:
            if hook and isinstance(self._backbone, StockCausal):
                rereading = self._backbone.decoder(micro, 1, max(limits), cached=False)
                found = predicting.greedy(_KeepingAllRows(rereading), examples, limits)
                return [hypothesis.ids for hypothesis in found]
            decoder = self._backbone.decoder(micro, 1, max(limits))
        return [hypothesis.ids for hypothesis in predicting.greedy(decoder, examples, limits)]

    @contextmanager
    def _watching(
        self, examples: Sequence[EncodedExample], hook: AttentionHook | None
    ) -> Iterator[MicroBatch]:
        with torch.no_grad(), reporting_out_of_memory("running the model"):
            micro = self.model.collate(examples).to(self.model.device)
            sources = micro.source.real.shape[1]
            with watching_attention(self._backbone, self.model.network, hook, sources):
                yield micro


class _KeepingAllRows:
    """A `Decoder` for a hook that knows each input by its row, so that none may leave the batch."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder, self._active = decoder, torch.arange(len(decoder.start)).to(decoder.start)
        self.start, self.eos_id, self.forced = decoder.start, decoder.eos_id, decoder.forced

    def step(self, tokens: Tensor) -> Tensor:
        return self._decoder.step(self.start.index_copy(0, self._active, tokens))[self._active]

    def keep(self, rows: Tensor, inputs: Tensor | None) -> None:
        self._active = self._active[rows]


def _release_freed_memory() -> None:
    """Return the heap's gaps to the system. Batches of ever new sizes leave many."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
