"""A model whose encoder attention can be watched and masked.

transformers ignores its own `head_mask`, so this opens the attention of the trainer's forward pass.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count, islice, product
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from step_eval.heads.masks import NO_MASK, Mask
from step_eval.heads.results import Head
from step_trainer import Model
from step_trainer.backbones import decoding
from step_trainer.backbones.hardware import DTYPES, choose_precision, release_freed_memory
from step_trainer.backbones.packed_t5 import Forward, Heads
from step_trainer.data.examples import Example, MicroBatch
from step_trainer.loop.scoring import ExampleScore, logits_in_slices, score_examples

Item = TypeVar("Item")
Watcher = Callable[[int, Tensor], None]
"""Gets each layer's number and its weights, [instance, head, query, key]."""

_SORTED_TOGETHER = 512
_BATCH_POSITIONS = {"cpu": 2048, "cuda": 16384}


class Batch(NamedTuple):
    numbers: Sequence[int]
    """Each example's place in its sample."""
    examples: Sequence[Example]
    micro: MicroBatch
    inputs: Tensor
    source: Heads


class _OpenEncoder(Forward):
    def run(self, batch: Batch, edit: Watcher) -> Tensor:
        self._edit, self._layers = edit, count()
        return self.encode(batch.inputs, batch.source)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
        weights = (query @ key.mT).add_(bias).softmax(-1, dtype=torch.float32)
        self._edit(next(self._layers), weights)
        return weights.to(value.dtype) @ value


class Probe:
    def __init__(self, model: Model, precision: str = "fp32") -> None:
        dtype = DTYPES[choose_precision(precision, model.device)]
        self.model = model
        self._encoder, self._forward = _OpenEncoder(model.t5, dtype), Forward(model.t5, dtype)
        self.shape: tuple[int, int] = model.t5.config.num_layers, model.t5.config.num_heads
        self.heads: list[Head] = list(product(range(self.shape[0]), range(self.shape[1])))

    def batches(self, examples: Iterable[Example], skip: int = 0) -> Iterator[Batch]:
        return map(self.batch, self.groups(examples, self.size, skip))

    def groups(
        self, items: Iterable[Item], size: Callable[[Item], int], skip: int = 0
    ) -> Iterator[list[tuple[int, Item]]]:
        """Numbered items of like size, a batch at a time. Every device gets the same order."""
        budget, longest = _BATCH_POSITIONS[self.model.device.type], 0
        group: list[tuple[int, Item]] = []
        for number, item in islice(_roughly_sorted(items, size), skip, None):
            if group and (len(group) + 1) * max(longest, size(item)) > budget:
                yield group
                group, longest = [], 0
            group.append((number, item))
            longest = max(longest, size(item))
        if group:
            yield group

    def size(self, example: Example) -> int:
        return self.model.prefix_length + sum(map(len, example))

    @torch.no_grad()
    def batch(self, numbered: Iterable[tuple[int, Example]]) -> Batch:
        release_freed_memory()
        numbers, examples = zip(*numbered, strict=True)
        micro = self.model.collate(examples).to(self.model.device)
        padded, _ = self.model.embed([(e.rule_ids, e.source_ids) for e in examples])
        source = self._forward.heads(micro.source)
        return Batch(numbers, examples, micro, padded[micro.source.real], source)

    @torch.no_grad()
    def encode(self, batch: Batch, mask: Mask = NO_MASK, watch: Watcher | None = None) -> Tensor:
        """Masked weights become zero after the softmax. The others are not renormalised."""
        kept = self._kept_keys(batch, mask)[:, None, None]

        def edit(layer: int, weights: Tensor) -> None:
            if heads := [head for own_layer, head in mask.heads if own_layer == layer]:
                weights[:, heads] *= kept
            if watch:
                watch(layer, weights)

        return self._encoder.run(batch, edit)

    @torch.no_grad()
    def logits(self, batch: Batch, mask: Mask = NO_MASK) -> Iterator[Tensor]:
        """Teacher-forced, for the target tokens end to end, some rows at a time."""
        forward, micro = self._forward, batch.micro
        inputs = self.model.t5.shared(micro.token_ids[-len(micro.labels) :])
        encoded = self.encode(batch, mask)
        decoded = forward.decode(inputs, forward.heads(micro.target), encoded, batch.source)
        yield from logits_in_slices(forward, decoded)

    def score(self, batch: Batch, mask: Mask = NO_MASK) -> list[ExampleScore]:
        return score_examples(self.logits(batch, mask), batch.micro)

    @torch.no_grad()
    def decode(
        self, batch: Batch, mask: Mask = NO_MASK, max_tokens: int | None = None
    ) -> list[list[int]]:
        """Greedy outputs, under the length limit of `Model.predict`."""
        limits = [max_tokens or self.model.usual_limit(e.source_ids) for e in batch.examples]
        encoded = self.encode(batch, mask)
        decoder = decoding.Decoder(self._forward, encoded, batch.source, 1, max(limits))
        return decoding.greedy(decoder, limits)

    def _kept_keys(self, batch: Batch, mask: Mask) -> Tensor:
        kept = torch.ones(batch.micro.source.real.shape)
        for row, (number, example) in enumerate(zip(batch.numbers, batch.examples, strict=True)):
            prefix = self.model.prefix_length or len(example.rule_ids)
            kept[row, [*mask.positions(number, prefix, prefix + len(example.source_ids))]] = 0
        return kept.to(self.model.device)


def _roughly_sorted(
    items: Iterable[Item], size: Callable[[Item], int]
) -> Iterator[tuple[int, Item]]:
    numbered = enumerate(items)
    while window := list(islice(numbered, _SORTED_TOGETHER)):
        yield from sorted(window, key=lambda pair: size(pair[1]))
