"""Moves tokens that stand end to end into the rows of attention, and back.

Only whole tokens are moved, and the heads are strided views of them.
"""

import torch
from torch import Tensor
from torch.nn import functional

from step_trainer.data.cutting import rounded_sizes
from step_trainer.data.micro_batches import Padding


def split_heads(tokens: Tensor, grid: Padding, heads: int, parts: int = 1) -> list[Tensor]:
    """Each of the parts that lie side by side in a token, as [row, head, position, width]."""
    slots = tokens.index_select(0, grid.token_of_slot).view(*grid.real.shape, parts * heads, -1)
    pieces = slots.chunk(parts, dim=2) if parts > 1 else [slots]
    return [piece.transpose(1, 2) for piece in pieces]


def join_heads(mixed: Tensor, grid: Padding) -> Tensor:
    """The reverse of `split_heads`, for one part."""
    slots = mixed.transpose(1, 2).reshape(grid.real.numel(), -1)
    return slots.index_select(0, grid.slot_of_token)


def key_mask(keys: Padding, dtype: torch.dtype) -> Tensor:
    """[row, 1, 1, key]: minus infinity in the padding, else 0."""
    return keys.real[:, None, None].to(dtype).log()  # The logarithms of 0 and of 1.


def rounded(padding: Padding) -> Padding:
    """The padding with rounded sizes. Filler tokens and sequences follow the real ones.

    No real token attends to a filler, so fillers get no gradient.
    """
    sequences, length = padding.real.shape
    tokens = len(padding.slot_of_token)
    all_sequences, all_tokens, all_length = rounded_sizes(sequences, tokens, length)
    margins = 0, all_length - length, 0, all_sequences - sequences
    real = functional.pad(padding.real, margins)
    token_of_slot = functional.pad(padding.token_of_slot.view(sequences, length), margins)
    # Attention over no key at all would give NaN, so each filler sequence has one.
    real[sequences:, 0].fill_(True)
    token_of_slot[sequences:].fill_(all_tokens - 1)
    slots = padding.slot_of_token + padding.slot_of_token // length * (all_length - length)
    slots = functional.pad(slots, (0, all_tokens - tokens), value=sequences * all_length)
    return Padding(real, token_of_slot.flatten(), slots)
