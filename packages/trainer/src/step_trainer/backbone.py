"""The seam between the trainer and a model family. A new family implements `Backbone`."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import torch
from torch import Tensor, nn

from step_trainer.data.cutting import Shape
from step_trainer.data.micro_batches import MicroBatch

PrefixVectors = Callable[[MicroBatch], Tensor | None]
"""Gives the vectors that stand before the sources, end to end, if there are any."""


class Frame(NamedTuple):
    """The tokens around a source and its prefix."""

    start: int | None
    """It stands before the prefix, as BART's `<s>` does. T5 has none."""
    end: int
    """It replaces the source's end-of-sequence. A decoder-only model has a line break there."""


class Setup(NamedTuple):
    """What a backbone is made from."""

    network: Any
    prefix_vectors: PrefixVectors
    dtype: torch.dtype
    dropout: float | None
    """None is the network's own."""
    compiled: bool
    eos_id: int
    newline_id: int | None


class TrainingPass(NamedTuple):
    """What one micro-batch gives."""

    loss: Tensor
    """The cross-entropy, summed over the target tokens."""
    encoded: Tensor
    """The encoder's last hidden state at each source position, end to end.

    This and `attention` serve the extra losses. Only `PackedT5` fills them.
    """
    attention: dict[str, Tensor]
    """[row, query, key] of three heads, if the micro-batch has labels for attention.

    They are named after what they learn to attend to. In the encoder, that is a word's `rule` and
    its `head` in the tree. In cross-attention, it is a target token's `source` word.
    """


class Decoder(Protocol):
    """Decodes one position at a time. Each input has as many adjacent rows as there are beams."""

    start: Tensor
    """The token with which each row starts."""
    eos_id: int
    forced: int
    """Tokens that every output starts with unseen. They count in a beam's length."""

    def step(self, tokens: Tensor) -> Tensor:
        """The logits of what follows each row's newest token."""

    def keep(self, rows: Tensor, inputs: Tensor | None) -> None:
        """Go on with only these rows, in this order. If some inputs have ended, these remain."""


@runtime_checkable
class DraftReader(Decoder, Protocol):
    """A `Decoder` that can also read several tokens of each row in one pass."""

    def read(self, tokens: Sequence[Sequence[int]], starts: Sequence[int]) -> Tensor:
        """The logits after each token, end to end. A row forgets what it had from its start on."""


class Backbone(Protocol):
    """Runs a network at one precision. Make a new one if the weights change, or `refresh`."""

    token_embeddings: nn.Embedding
    frame: Frame

    def joined_weights(self) -> list[nn.Parameter]:
        """Weights that should be neighbours in memory, so that one product can serve them all."""

    def refresh(self) -> None:
        """Cast the trained weights to this precision again, after an optimizer has updated them."""

    def train_on(
        self, micro: MicroBatch, recompute: bool = False, vocabulary: Tensor | None = None
    ) -> TrainingPass:
        """The forward pass of training. `recompute` is activation checkpointing.

        With a sorted `vocabulary`, which holds the targets, the softmax may have only those tokens.
        """

    def logits(self, micro: MicroBatch) -> Iterator[Tensor]:
        """Teacher-forced fp32 logits of the target tokens end to end, some rows at a time."""

    def decoder(self, micro: MicroBatch, beams: int, longest: int) -> Decoder:
        """Read the sources, and be ready to decode up to `longest` tokens for each."""

    def longest_target(self, source_positions: int) -> int:
        """The most target tokens that the network has positions for, which may be none."""

    def padding_cost(self, shape: Shape) -> int:
        """The time that goes into padding, as a number of query-key pairs."""

    def workspace_bytes(self) -> int:
        """The memory that training takes beside weights, gradients and activations."""

    def activation_bytes(self, shape: Shape, recompute: bool) -> int:
        """An upper bound on the memory that `train_on` keeps for the backward pass."""

    def decoding_bytes(self, shape: Shape, beams: int) -> int:
        """An upper bound on the memory of decoding, with the length limits as targets."""
