"""A model whose attention can be masked, and the order in which analyses take their examples."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from step_datagen import EncodedExample
from step_eval.heads.probing.attention import AttentionProbe
from step_eval.heads.probing.hooks import AttentionHook
from step_eval.heads.probing.masks import NO_MASK, Mask
from step_trainer import Model
from step_trainer.scoring import ExampleScore

Item = TypeVar("Item")

# An unfinished analysis stores only how many examples it has done, so this order must stay.
_SORTED_TOGETHER = 512


class NumberedBatch(NamedTuple):
    numbers: Sequence[int]
    """Each example's place in its sample, which seeds its random masks."""
    examples: Sequence[EncodedExample]


class MaskingProbe:
    def __init__(self, model: Model, precision: str = "fp32") -> None:
        self.model, self.attention = model, AttentionProbe(model, precision)
        self.heads = self.attention.heads

    def batches(self, examples: Iterable[EncodedExample], skip: int = 0) -> Iterator[NumberedBatch]:
        """Batches of examples of similar size, without the first `skip` in that order."""
        ordered = islice(roughly_sorted(examples, lambda e: sum(e.lengths())), skip, None)
        for batch in self.attention.batches(ordered, lambda pair: pair[1]):
            yield NumberedBatch(*zip(*batch, strict=True))

    def score(self, batch: NumberedBatch, mask: Mask = NO_MASK) -> list[ExampleScore]:
        return self.attention.score(batch.examples, self.hook(batch, mask))

    def decode(
        self, batch: NumberedBatch, mask: Mask = NO_MASK, max_tokens: int | None = None
    ) -> list[list[int]]:
        return self.attention.decode(batch.examples, self.hook(batch, mask), max_tokens)

    def hook(self, batch: NumberedBatch, mask: Mask) -> AttentionHook:
        """The hook that zeroes the masked weights. The others are not renormalised."""
        lengths = [example.lengths(self.model.prefix_length)[0] for example in batch.examples]
        kept = torch.ones(len(lengths), 1, 1, max(lengths))
        for row, (number, example) in enumerate(zip(*batch, strict=True)):
            prefix = lengths[row] - len(example.source_ids)
            kept[row, ..., [*mask.positions(number, prefix, lengths[row])]] = 0
        kept = kept.to(self.model.device)

        def zero_masked(layer: int, weights: Tensor) -> None:
            if heads := [head for masked_layer, head in mask.heads if masked_layer == layer]:
                weights[:, heads] *= kept

        return zero_masked


def roughly_sorted(
    items: Iterable[Item], size: Callable[[Item], int]
) -> Iterator[tuple[int, Item]]:
    """Numbered items, sorted by size within windows, so that memory stays flat."""
    numbered = enumerate(items)
    while window := list(islice(numbered, _SORTED_TOGETHER)):
        yield from sorted(window, key=lambda pair: size(pair[1]))
