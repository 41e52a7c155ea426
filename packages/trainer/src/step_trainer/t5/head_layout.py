"""Moves tokens that stand end to end into the padded grid of attention, and back."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from step_trainer.data.cutting import rounded_sizes
from step_trainer.data.micro_batches import Padding
from step_trainer.t5 import kernels


class HeadLayout(NamedTuple):
    """For tokens of several parts side by side, such as query, key and value."""

    to_padded: Tensor
    """[part, sequence, head, position]"""
    to_tokens: Tensor
    """[token, part, head]"""
    real: Tensor
    """[sequence, 1, position, 1]: 1 where there is a token, else 0."""

    @classmethod
    def of(cls, padding: Padding, parts: int, heads: int, dtype: torch.dtype) -> "HeadLayout":
        sequences, length = padding.real.shape
        part_and_head = torch.arange(parts * heads, device=padding.real.device).view(parts, heads)
        tokens = padding.token_of_slot.view(sequences, 1, length)
        to_padded = tokens * (parts * heads) + part_and_head[:, None, :, None]
        slots = padding.slot_of_token[:, None, None]
        # A slot's row in the first part and head, and how far the others are from it.
        first = slots + slots // length * (length * (heads - 1))
        offsets = (part_and_head + part_and_head // heads * (heads * (sequences - 1))) * length
        return cls(to_padded, first + offsets, padding.real[:, None, :, None].to(dtype))

    def split(self, tokens: Tensor) -> tuple[Tensor, ...]:
        """Each part as [sequence, head, position, width]."""
        rows = tokens.view(*self.to_tokens.shape, -1)
        padded = kernels.reorder(rows, self.to_padded, self.to_tokens)
        return padded.unbind() if len(padded) > 1 else (padded.squeeze(0),)

    def join(self, padded: Tensor) -> Tensor:
        """The reverse of `split`, for a layout of one part."""
        return kernels.reorder(padded[None], self.to_tokens, self.to_padded, self.real).flatten(1)


def key_mask(padding: Padding, dtype: torch.dtype) -> Tensor:
    """[sequence, 1, 1, position]: minus infinity in the padding, else 0."""
    return padding.real[:, None, None].to(dtype).log()


def rounded(padding: Padding) -> Padding:
    """The padding with rounded sizes. Filler tokens and sequences follow the real ones.

    No real token attends to a filler, so fillers get no gradient.
    """
    (sequences, length), tokens = padding.real.shape, len(padding.slot_of_token)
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
