"""A model whose encoder attention can be watched and masked.

transformers ignores its own `head_mask`, so this opens the attention of the trainer's forward pass.
"""

import ctypes
import platform
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count, islice, product
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from step_eval.heads.masks import NO_MASK, Mask
from step_eval.heads.results import Head
from step_trainer import Model, decoding
from step_trainer.forward import Forward, Heads
from step_trainer.hardware import DTYPES, choose_precision
from step_trainer.micro_batch import Example, MicroBatch

Item = TypeVar("Item")
Watcher = Callable[[int, Tensor], None]
"""Gets each layer's number and its weights, [instance, head, query, key]."""

_SORTED_TOGETHER = 512
_BATCH_POSITIONS = {"cpu": 2048, "cuda": 16384}
# Logits of over 32 MB get pages of their own from glibc. Smaller ones would fragment its heap.
_LOGIT_ROWS = {"cpu": 320, "cuda": 1024}
_LEAST_LIMIT = 256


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
        _release_freed_memory()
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
        for rows in torch.split(decoded, _LOGIT_ROWS[decoded.device.type]):
            yield forward.logits(rows).float()

    def score(self, batch: Batch, mask: Mask = NO_MASK) -> tuple[list[bool], list[float]]:
        """For each example, whether greedy decoding gives its target, and its summed loss.

        Greedy decoding is right exactly when every teacher-forced guess is, so one pass is enough.
        """
        labels, grid = batch.micro.labels, batch.micro.target
        right, losses = labels.new_empty(len(labels), dtype=torch.bool), labels.float()
        rows = slice(0, 0)
        for logits in self.logits(batch, mask):
            rows = slice(rows.stop, rows.stop + len(logits))
            best, guesses = logits.max(-1, keepdim=True)
            right[rows] = guesses[:, 0] == labels[rows]
            # In place, and freed at once: the logits are the largest tensor of a pass.
            own = logits.sub_(best).gather(1, labels[rows, None])[:, 0]
            losses[rows] = logits.exp_().sum(-1).log() - own
            del logits

        def by_example(tokens: Tensor) -> Tensor:
            return tokens[grid.token_of_slot].view_as(grid.real)

        return by_example(right).all(1).tolist(), (by_example(losses) * grid.real).sum(1).tolist()

    @torch.no_grad()
    def decode(
        self, batch: Batch, mask: Mask = NO_MASK, max_tokens: int | None = None
    ) -> list[list[int]]:
        """Greedy outputs, under the length limit of `Model.predict`."""
        usual = max(_LEAST_LIMIT, 2 * self.model.card.longest_target)
        limits = [max_tokens or max(usual, 2 * len(e.source_ids)) for e in batch.examples]
        encoded = self.encode(batch, mask)
        decoder = decoding.Decoder(self._forward, encoded, batch.source, 1, max(limits))
        return decoding.greedy(decoder, limits)

    def _kept_keys(self, batch: Batch, mask: Mask) -> Tensor:
        kept = torch.ones(batch.micro.source.real.shape)
        for row, (number, example) in enumerate(zip(batch.numbers, batch.examples, strict=True)):
            prefix = self.model.prefix_length or len(example.rule_ids)
            kept[row, [*mask.positions(number, prefix, prefix + len(example.source_ids))]] = 0
        return kept.to(self.model.device)


def _release_freed_memory() -> None:
    """glibc keeps the gaps that batches of ever new sizes leave, and they add up."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _roughly_sorted(
    items: Iterable[Item], size: Callable[[Item], int]
) -> Iterator[tuple[int, Item]]:
    numbered = enumerate(items)
    while window := list(islice(numbered, _SORTED_TOGETHER)):
        yield from sorted(window, key=lambda pair: size(pair[1]))
