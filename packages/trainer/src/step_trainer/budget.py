"""What a micro-batch may cost, and how a step's batch is cut to keep to that."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch

from step_trainer import hardware
from step_trainer.backbone import Backbone
from step_trainer.data.cutting import Shape, attention_pairs, split_to_fit
from step_trainer.data.examples import EncodedExample
from step_trainer.model import Model
from step_trainer.settings import RunSettings

_CPU_ACTIVATION_BYTES = 2e9
_LEAST_ACTIVATION_BYTES = 1e8
# Padded query-key pairs that cost about as much time as one more micro-batch does. The figure for
# cards is an estimate: a larger card is a faster one, while launching its kernels costs the same.
_CPU_PADDING = 60_000
_PADDING_PER_GB = 100_000


class MicroBatchPlan(NamedTuple):
    examples: list[EncodedExample]
    shape: Shape
    recompute: bool = False
    """Whether it runs with activation checkpointing."""


@dataclasses.dataclass(frozen=True)
class Budget:
    """What one micro-batch may cost."""

    backbone: Backbone
    activation_bytes: float
    padded_pairs: int
    """The most query-key pairs that attention may spend on padding."""
    activation_checkpointing: str
    prefix_length: int

    @classmethod
    def of(cls, model: Model, dtype: torch.dtype, run: RunSettings, reserved: int = 0) -> "Budget":
        """What `--preset` leaves beside the weights, their gradients and the `reserved` bytes."""
        backbone = model.backbone(dtype, compiled=run.compile)
        memory = hardware.tensor_memory(model.device, run.preset)
        if memory is None:
            activation_bytes = _CPU_ACTIVATION_BYTES
            padded_pairs = _CPU_PADDING
        else:
            left = memory - fixed_bytes(model, backbone) - reserved
            activation_bytes = max(left, _LEAST_ACTIVATION_BYTES)
            card_gigabytes = memory / hardware.TENSOR_SHARE / 1e9
            padded_pairs = round(card_gigabytes * _PADDING_PER_GB)
        return cls(
            backbone,
            activation_bytes,
            padded_pairs,
            run.activation_checkpointing,
            model.prefix_length,
        )

    def plan(self, examples: Sequence[EncodedExample]) -> list[MicroBatchPlan]:
        """Micro-batches of similar lengths. An example that exceeds the budget stands alone."""
        always = self.activation_checkpointing == "always"
        if_needed = self.activation_checkpointing == "auto"
        ordered = sorted(examples, key=lambda example: -attention_pairs(*self._lengths(example)))
        fits = partial(self._allows, recompute=always)
        plans = []
        for part, shape in split_to_fit(ordered, self._lengths, fits):
            recompute = always or (if_needed and not self._allows(shape, recompute=False))
            plans.append(MicroBatchPlan(part, shape, recompute))
        return plans

    def _allows(self, shape: Shape, recompute: bool) -> bool:
        fits = self.backbone.activation_bytes(shape, recompute) <= self.activation_bytes
        return fits and self.backbone.padding_cost(shape) <= self.padded_pairs

    def _lengths(self, example: EncodedExample) -> tuple[int, int]:
        return example.lengths(self.prefix_length)


def fixed_bytes(model: Model, backbone: Backbone) -> int:
    """The memory that training takes whatever the micro-batch: weights, gradients, workspace."""
    weights = sum(parameter.numel() for parameter in model.parameters())
    trained = [parameter.numel() for parameter in model.parameters() if parameter.requires_grad]
    # The largest gradient, that of the token embeddings, also exists in three temporary copies:
    # the loss's sum, one slice's share of that sum, and that of the embedding's look-up.
    fp32_numbers = weights + sum(trained) + 3 * max(trained)
    return 4 * fp32_numbers + backbone.workspace_bytes()
