"""Examples as tensors. Tokens stand end to end, with no padding; only attention sees a grid."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


class Example(NamedTuple):
    rule_ids: Sequence[tuple[int, int]]
    source_ids: Sequence[int]
    target_ids: Sequence[int] = ()


class Grid(NamedTuple):
    """Maps between sequences end to end and a padded [sequence, position] grid."""

    real: Tensor
    """[sequences, longest]: which slots hold a token."""
    token_of_slot: Tensor
    slot_of_token: Tensor


class MicroBatch(NamedTuple):
    rule_ids: Tensor
    """[rules, 2]: the relation and the operation of every rule."""
    token_ids: Tensor
    """All source tokens, then all decoder inputs: one look-up makes one embedding gradient."""
    encoder_order: Tensor
    """For each encoder position, its row in the prefix vectors followed by the source tokens."""
    labels: Tensor
    source: Grid
    target: Grid

    def to(self, device: torch.device) -> "MicroBatch":
        return self._map(lambda tensor: tensor.to(device, non_blocking=True))

    def pinned(self) -> "MicroBatch":
        return self._map(Tensor.pin_memory)

    def _map(self, move: Callable[[Tensor], Tensor]) -> "MicroBatch":
        return MicroBatch._make(
            Grid._make(map(move, part)) if isinstance(part, Grid) else move(part) for part in self
        )


def collate(examples: Sequence[Example], tuned_prefix: int, start_id: int) -> MicroBatch:
    """`tuned_prefix` is the number of tuned vectors that start each example, if not its rules."""
    prefixes = _array(tuned_prefix or len(e.rule_ids) for e in examples)
    sources = prefixes + _array(len(e.source_ids) for e in examples)
    in_prefix = _positions(sources) < np.repeat(prefixes, sources)
    order = np.where(in_prefix, in_prefix.cumsum(), prefixes.sum() + (~in_prefix).cumsum()) - 1

    targets = _array(len(e.target_ids) for e in examples)
    labels = _array(chain.from_iterable(e.target_ids for e in examples))
    decoder_ids = np.where(_positions(targets) == 0, start_id, np.roll(labels, 1))
    source_ids = _array(chain.from_iterable(e.source_ids for e in examples))
    rules = _array(number for e in examples for rule in e.rule_ids for number in rule)
    return MicroBatch(
        rule_ids=torch.from_numpy(rules.reshape(-1, 2)),
        token_ids=torch.from_numpy(np.concatenate([source_ids, decoder_ids])),
        encoder_order=torch.from_numpy(order),
        labels=torch.from_numpy(labels),
        source=_grid(sources),
        target=_grid(targets),
    )


def _grid(lengths: NDArray[np.int64]) -> Grid:
    real = np.arange(lengths.max()) < lengths[:, None]
    # A padding slot repeats the token before it. Attention masks it, so any finite value does.
    parts = real, real.cumsum() - 1, np.flatnonzero(real)
    return Grid._make(map(torch.from_numpy, parts))


def _positions(lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.concatenate([np.arange(length) for length in lengths.tolist()])


def _array(numbers: Iterable[int]) -> NDArray[np.int64]:
    return np.fromiter(numbers, np.int64)
