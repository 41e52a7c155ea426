"""A micro-batch of examples as tensors.

A micro-batch's tokens stand end to end, without padding. Only attention needs them padded.
"""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils._pytree import tree_map_only

from step_trainer.data.examples import EncodedExample


class Padding(NamedTuple):
    """Maps between tokens end to end and the slots of a padded [row, position] matrix."""

    real: Tensor
    """[rows, positions]: which slots hold a token."""
    token_of_slot: Tensor
    """For each slot, row by row, the index of its token."""
    slot_of_token: Tensor
    """For each token, the index of its slot."""

    def pad(self, tokens: Tensor) -> Tensor:
        """One number for each token as [rows, positions], with 0 in the padding."""
        return tokens[self.token_of_slot].view_as(self.real) * self.real


class ExtraLabels(NamedTuple):
    """What an objective's extra loss needs of a micro-batch."""

    source: Tensor
    """[source positions, ...], with the prefixes' positions."""
    step_counts: Tensor
    """The numbers of labels in the whole step, which the loss is divided by."""
    target: Tensor | None = None
    """[target tokens]"""
    for_attention: bool = False
    """Whether the loss needs `TrainingPass.attention`."""


class MicroBatch(NamedTuple):
    rule_ids: Tensor
    """[rules, 2]: the relation and the operation of every rule."""
    source_ids: Tensor
    source_order: Tensor
    """Indexes `cat([prefix vectors, source tokens])`, to put each prefix before its source."""
    target_ids: Tensor
    source: Padding
    target: Padding
    longest: int
    """The most positions of one example's source and target together."""
    extra_labels: ExtraLabels | None = None

    @property
    def has_targets(self) -> bool:
        """It has none in decoding, and while the fast recipe trains only the encoder."""
        return len(self.target_ids) > 0

    def to(self, device: torch.device) -> "MicroBatch":
        moved: MicroBatch = tree_map_only(Tensor, lambda t: t.to(device, non_blocking=True), self)
        return moved


def collate(examples: Sequence[EncodedExample], prefix_length: int) -> MicroBatch:
    """Join examples into tensors. Each starts with a tuned prefix this long, or else its rules."""
    prefix_positions = _array(prefix_length or len(e.rule_ids) for e in examples)
    source_lengths = prefix_positions + _array(len(e.source_ids) for e in examples)
    target_lengths = _array(len(e.target_ids) for e in examples)
    rules = chain.from_iterable(e.rule_ids for e in examples)
    return MicroBatch(
        rule_ids=_joined(rules).view(-1, 2),
        source_ids=_joined(e.source_ids for e in examples),
        source_order=_source_order(prefix_positions, source_lengths),
        target_ids=_joined(e.target_ids for e in examples),
        source=_padding(source_lengths),
        target=_padding(target_lengths),
        longest=int((source_lengths + target_lengths).max()),
    )


def _source_order(prefix_lengths: NDArray[np.int64], source_lengths: NDArray[np.int64]) -> Tensor:
    starts = source_lengths.cumsum() - source_lengths
    prefix_ends = np.repeat(starts + prefix_lengths, source_lengths)
    in_prefix = np.arange(len(prefix_ends)) < prefix_ends
    row_of_vector = in_prefix.cumsum() - 1
    row_of_token = prefix_lengths.sum() + (~in_prefix).cumsum() - 1
    return torch.from_numpy(np.where(in_prefix, row_of_vector, row_of_token))


def _padding(lengths: NDArray[np.int64]) -> Padding:
    real = np.arange(lengths.max()) < lengths[:, None]
    return Padding(
        real=torch.from_numpy(real),
        # A padding slot repeats the token before it. Attention masks it, so any finite value does.
        token_of_slot=torch.from_numpy(real.cumsum() - 1),
        slot_of_token=torch.from_numpy(np.flatnonzero(real)),
    )


def _joined(sequences: Iterable[Iterable[int]]) -> Tensor:
    return torch.from_numpy(_array(chain.from_iterable(sequences)))


def _array(numbers: Iterable[int]) -> NDArray[np.int64]:
    return np.fromiter(numbers, np.int64)
