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

from step_datagen import EncodedExample


class Padding(NamedTuple):
    """Maps between sequences end to end and the slots of a padded [sequence, position] matrix."""

    real: Tensor
    """[sequences, longest]: which slots hold a token."""
    token_of_slot: Tensor
    slot_of_token: Tensor

    def pad(self, tokens: Tensor) -> Tensor:
        """One number for each token as [sequences, longest], with 0 in the padding."""
        return tokens[self.token_of_slot].view_as(self.real) * self.real


class MicroBatch(NamedTuple):
    rule_ids: Tensor
    """[rules, 2]: the relation and the operation of every rule."""
    source_ids: Tensor
    source_order: Tensor
    """For each source position, its row in the prefix vectors followed by the source tokens."""
    target_ids: Tensor
    source: Padding
    target: Padding
    source_guides: Tensor
    """[source positions, 5], and `target_guides` is [target tokens]. Both may be empty."""
    target_guides: Tensor
    longest: int
    """Of source and target together."""

    def to(self, device: torch.device) -> "MicroBatch":
        moved: MicroBatch = tree_map_only(Tensor, lambda t: t.to(device, non_blocking=True), self)
        return moved


def collate(examples: Sequence[EncodedExample], tuned_prefix: int) -> MicroBatch:
    """Join examples into tensors. `tuned_prefix` vectors start each one, or else its rules."""
    prefixes = _array(tuned_prefix or len(e.rule_ids) for e in examples)
    sources = prefixes + _array(len(e.source_ids) for e in examples)
    positions = np.concatenate([np.arange(length) for length in sources.tolist()])
    in_prefix = positions < np.repeat(prefixes, sources)
    order = np.where(in_prefix, in_prefix.cumsum(), prefixes.sum() + (~in_prefix).cumsum()) - 1
    rules = _array(number for e in examples for rule in e.rule_ids for number in rule)
    guides = [e.guides for e in examples if e.guides]
    source_guides = _array(number for g in guides for row in g.source for number in row)
    return MicroBatch(
        rule_ids=torch.from_numpy(rules.reshape(-1, 2)),
        source_ids=torch.from_numpy(_array(chain.from_iterable(e.source_ids for e in examples))),
        source_order=torch.from_numpy(order),
        target_ids=torch.from_numpy(_array(chain.from_iterable(e.target_ids for e in examples))),
        source=_padding(sources),
        target=_padding(_array(len(e.target_ids) for e in examples)),
        source_guides=torch.from_numpy(source_guides.reshape(-1, 5)),
        target_guides=torch.from_numpy(_array(chain.from_iterable(g.target for g in guides))),
        longest=max(sum(example.lengths(tuned_prefix)) for example in examples),
    )


def _padding(lengths: NDArray[np.int64]) -> Padding:
    real = np.arange(lengths.max()) < lengths[:, None]
    # A padding slot repeats the token before it. Attention masks it, so any finite value does.
    parts = real, real.cumsum() - 1, np.flatnonzero(real)
    return Padding._make(map(torch.from_numpy, parts))


def _array(numbers: Iterable[int]) -> NDArray[np.int64]:
    return np.fromiter(numbers, np.int64)
