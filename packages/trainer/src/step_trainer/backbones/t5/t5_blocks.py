"""One block of packed T5 as a function of tensors alone, so that torch.compile takes it whole."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from step_trainer.backbones.t5.head_layout import HeadLayout
from step_trainer.backbones.t5.t5_layers import Block, T5Layers, WeightsHook


class Sequences(NamedTuple):
    """What all blocks of a stack know of their tokens."""

    one_part: HeadLayout
    three_parts: HeadLayout
    bias: Tensor
    """Of self-attention: [sequence or 1, head, query, key]."""


class Source(NamedTuple):
    """What one decoder block attends to. Each is [sequence, head or 1, ...]."""

    keys: Tensor
    values: Tensor
    mask: Tensor


def run_block(
    layers: T5Layers,
    block: Block,
    hidden: Tensor,
    sequences: Sequences,
    source: Source | None,
    hook: WeightsHook | None = None,
) -> Tensor:
    """`hook` sees cross-attention if there is a `source`, and otherwise self-attention."""
    layout = sequences.one_part

    def attend(projected: Tensor) -> Tensor:
        query, key, value = sequences.three_parts.split(projected)
        own_hook = hook if source is None else None
        return layout.join(layers.attend(query, key, value, sequences.bias, own_hook))

    def cross_attend(queries: Tensor) -> Tensor:
        assert source is not None
        return layout.join(layers.attend(layout.split(queries)[0], *source, hook))

    return layers.block(block, hidden, attend, cross_attend)


def run_compiled_block(
    layers: T5Layers, block: Block, hidden: Tensor, sequences: Sequences, source: Source | None
) -> Tensor:
    """`run_block`, compiled once for all sizes. On a GPU, each size gets a CUDA graph."""
    mark = torch._dynamo.maybe_mark_dynamic
    mark(hidden, 0)
    mark(sequences.bias, [0, 2, 3] if source is None else [2, 3])
    sequences.one_part.mark_dynamic()
    sequences.three_parts.mark_dynamic()
    if source is not None:
        # As views of all blocks' keys and values, each would have an offset of its own.
        source = Source(source.keys.clone(), source.values.clone(), source.mask)
        for tensor, position in zip(source, (2, 2, 3), strict=True):
            mark(tensor, [0, position])
    return _compiled(hidden.is_cuda)(layers, block, hidden, sequences, source)


@cache
def _compiled(cuda_graphs: bool) -> Callable[..., Tensor]:
    return torch.compile(run_block, mode="reduce-overhead" if cuda_graphs else None)
