"""Running a model with its attention watched or masked, in batches that fit."""

import ctypes
import platform
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice, product
from typing import Any, TypeVar

import torch
from torch import Tensor

from step_eval.heads.probing.hooks import AttentionHook, watching_attention
from step_eval.heads.probing.masks import NO_MASK, Mask
from step_trainer import Model
from step_trainer.analysis import (
    DTYPES,
    Decoder,
    EncodedExample,
    ExampleScore,
    MicroBatch,
    Shape,
    StockCausal,
    cache_bytes,
    choose_precision,
    greedy,
    reporting_out_of_memory,
    score_examples,
    split_to_fit,
)

Item = TypeVar("Item")
Batch = dict[int, EncodedExample]
"""Examples by their places in their sample, which seed their random masks."""

_BATCH_POSITIONS = {"cpu": 2048, "cuda": 16384}
# An unfinished analysis stores only how many examples it has done, so this order must stay.
_SORTED_TOGETHER = 512


class _Seen(Exception):
    """Ends a pass once the hook has seen every layer."""


class Probe:
    """Runs a model without training it, with a hook that watches or changes its attention."""

    def __init__(self, model: Model, precision: str = "fp32") -> None:
        self.model = model
        self.backbone = model.backbone(DTYPES[choose_precision(precision, model.device)])
        config = model.network.config.get_text_config()
        self.layers: int = config.num_hidden_layers
        self.heads_per_layer: int = getattr(config, "num_attention_heads", 0)
        self.is_causal = not model.network.config.is_encoder_decoder
        self.heads = list(product(range(self.layers), range(self.heads_per_layer)))

    def batches(
        self,
        items: Iterable[Item],
        skip: int = 0,
        example_of: Callable[[Any], EncodedExample] = lambda example: example,
    ) -> Iterator[dict[int, Item]]:
        """Batches of numbered items of similar size, without the first `skip` in that order."""
        device, held = self.model.device, sum(weight.nbytes for weight in self.model.parameters())
        room = cache_bytes(device, "auto", held + self.backbone.workspace_bytes())

        def lengths(numbered: tuple[int, Item]) -> tuple[int, int]:
            return example_of(numbered[1]).lengths(self.model.prefix_length)

        def fits(shape: Shape) -> bool:
            padded = shape.examples * (shape.longest_source + shape.longest_target)
            within_memory = self.backbone.activation_bytes(shape, recompute=True) <= room
            return padded <= _BATCH_POSITIONS[device.type] and (
                device.type == "cpu" or within_memory
            )

        ordered = _roughly_sorted(items, lambda item: sum(example_of(item).lengths()))
        for batch, _ in split_to_fit(islice(ordered, skip, None), lengths, fits):
            _release_freed_memory()
            yield dict(batch)

    def watch(self, examples: Iterable[EncodedExample], hook: AttentionHook) -> None:
        """Read the sources only, for the sake of the hook."""

        def until_the_last(layer: int, weights: Tensor) -> None:
            hook(layer, weights)
            if layer == self.layers - 1:
                raise _Seen

        sources = [example._replace(target_ids=[0], aux_labels=None) for example in examples]
        with suppress(_Seen), self.hooked(sources, until_the_last) as micro:
            list(self.backbone.logits(micro))

    def score(self, batch: Batch, mask: Mask = NO_MASK) -> list[ExampleScore]:
        """Each example's loss and right tokens under teacher forcing."""
        with self.hooked([*batch.values()], self.masking_hook(batch, mask)) as micro:
            return score_examples(self.backbone.logits(micro), micro)

    @torch.no_grad()
    @reporting_out_of_memory("running the model")
    def decode(
        self, batch: Batch, mask: Mask = NO_MASK, max_tokens: int | None = None
    ) -> list[list[int]]:
        """Each example's greedy output, under the length limit of `Model.predict`."""
        examples = [*batch.values()]
        limits = self.model.length_limits(self.backbone, examples, max_tokens)
        with self.hooked(examples, self.masking_hook(batch, mask)) as micro:
            if isinstance(self.backbone, StockCausal):
                rereading = self.backbone.decoder(micro, 1, max(limits), cached=False)
                found = greedy(_KeepingAllRows(rereading), examples, limits)
                return [hypothesis.ids for hypothesis in found]
            decoder = self.backbone.decoder(micro, 1, max(limits))
        return [hypothesis.ids for hypothesis in greedy(decoder, examples, limits)]

    def masking_hook(self, batch: Batch, mask: Mask) -> AttentionHook:
        """The hook that zeroes the masked weights. The others are not renormalised."""
        lengths = [example.lengths(self.model.prefix_length)[0] for example in batch.values()]
        kept = torch.ones(len(lengths), 1, 1, max(lengths))
        for row, (number, example) in enumerate(batch.items()):
            prefix = lengths[row] - len(example.source_ids)
            kept[row, ..., [*mask.positions(number, prefix, lengths[row])]] = 0
        kept = kept.to(self.model.device)

        def zero_masked(layer: int, weights: Tensor) -> None:
            if heads := [head for masked_layer, head in mask.heads if masked_layer == layer]:
                weights[:, heads] *= kept

        return zero_masked

    @contextmanager
    def hooked(self, examples: list[EncodedExample], hook: AttentionHook) -> Iterator[MicroBatch]:
        """The examples as tensors, for passes within the block, whose attention `hook` gets."""
        with torch.no_grad(), reporting_out_of_memory("running the model"):
            micro = self.model.collate(examples).to(self.model.device)
            sources = micro.source.real.shape[1]
            with watching_attention(self.backbone, self.model.network, hook, sources):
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


def _roughly_sorted(
    items: Iterable[Item], size: Callable[[Item], int]
) -> Iterator[tuple[int, Item]]:
    """Numbered items, sorted by size within windows, so that memory stays flat."""
    numbered = enumerate(items)
    while window := list(islice(numbered, _SORTED_TOGETHER)):
        yield from sorted(window, key=lambda pair: size(pair[1]))


def _release_freed_memory() -> None:
    """Return the heap's gaps to the system. Batches of ever new sizes leave many."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
