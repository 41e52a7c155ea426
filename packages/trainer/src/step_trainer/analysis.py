"""What the trainer offers to step_eval beyond its public names. Importing this loads torch."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from step_trainer.backbones import decoding
from step_trainer.backbones.backbone import AttentionHook
from step_trainer.backbones.hardware import (
    DTYPES,
    choose_device,
    choose_precision,
    release_freed_memory,
    reporting_out_of_memory,
)
from step_trainer.data.examples import EncodedExample, MicroBatch
from step_trainer.data.micro_batches import Shape, split_to_fit
from step_trainer.loop.checkpoints import TrainingFolder
from step_trainer.loop.logs import read_history, read_training_cost
from step_trainer.loop.scoring import ExampleScore, score_examples
from step_trainer.model.card import (
    CARD_FILE,
    ModelCard,
    checkpoints_in,
    names_bundled,
    read_card,
    with_scores,
)
from step_trainer.model.difference import tokenizer_name
from step_trainer.model.model import Model
from step_trainer.shipping.compression import compress

__all__ = [
    "AttentionHook",
    "AttentionProbe",
    "EncodedExample",
    "ExampleScore",
    "ModelCard",
    "checkpoints_in",
    "choose_device",
    "choose_precision",
    "compress",
    "names_bundled",
    "read_card",
    "read_training_cost",
    "read_training_record",
    "tokenizer_name",
    "with_scores",
]

Item = TypeVar("Item")

_BATCH_POSITIONS = {"cpu": 2048, "cuda": 16384}


class AttentionProbe:
    """Runs a model without training it, with a hook that watches or changes its attention."""

    def __init__(self, model: Model, precision: str = "fp32") -> None:
        self.model = model
        self._backbone = model.backbone(DTYPES[choose_precision(precision, model.device)])
        self.layers, self.heads_per_layer = self._backbone.attention_heads
        self.is_causal = not model.network.config.is_encoder_decoder
        self.heads = list(product(range(self.layers), range(self.heads_per_layer)))

    def batches(
        self, items: Iterable[Item], example_of: Callable[[Item], EncodedExample]
    ) -> Iterator[list[Item]]:
        """Cut `items`, in their order, into batches that the methods below can take."""

        device, held = self.model.device, sum(weight.nbytes for weight in self.model.parameters())
        room = decoding.cache_bytes(device, "auto", held + self._backbone.workspace_bytes())

        def lengths(item: Item) -> tuple[int, int]:
            return example_of(item).lengths(self.model.prefix_length)

        def fits(shape: Shape) -> bool:
            padded = shape.examples * (shape.longest_source + shape.longest_target)
            within_memory = self._backbone.activation_bytes(shape, recompute=True) <= room
            return padded <= _BATCH_POSITIONS[device.type] and (
                device.type == "cpu" or within_memory
            )

        for batch, _ in split_to_fit(items, lengths, fits):
            release_freed_memory()
            yield batch

    @torch.no_grad()
    @reporting_out_of_memory("running the model")
    def watch(self, examples: Sequence[EncodedExample], hook: AttentionHook) -> None:
        """Read the sources only, for the sake of the hook."""
        self._backbone.encode(self._collate(examples), hook)

    @torch.no_grad()
    @reporting_out_of_memory("running the model")
    def logits(
        self, examples: Sequence[EncodedExample], hook: AttentionHook | None = None
    ) -> Tensor:
        """The teacher-forced logits of all target tokens, end to end."""
        return torch.cat(list(self._backbone.logits(self._collate(examples), hook)))

    @torch.no_grad()
    @reporting_out_of_memory("running the model")
    def score(
        self, examples: Sequence[EncodedExample], hook: AttentionHook | None = None
    ) -> list[ExampleScore]:
        """Each example's loss and right tokens under teacher forcing."""
        micro = self._collate(examples)
        return score_examples(self._backbone.logits(micro, hook), micro)

    @torch.no_grad()
    @reporting_out_of_memory("running the model")
    def decode(
        self,
        examples: Sequence[EncodedExample],
        hook: AttentionHook | None = None,
        max_tokens: int | None = None,
    ) -> list[list[int]]:
        """Each example's greedy output, under the length limit of `Model.predict`."""
        limits = self.model.length_limits(self._backbone, examples, max_tokens)
        decoder = self._backbone.decoder(self._collate(examples), 1, max(limits), hook)
        return decoding.greedy(decoder, limits)

    def _collate(self, examples: Sequence[EncodedExample]) -> MicroBatch:
        return self.model.collate(examples).to(self.model.device)


def read_training_record(
    model: str | os.PathLike[str], objective: str
) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """The dev scores and the settings of a finished training folder; empty for any other model."""
    history = read_history(Path(model), objective) if Path(model, CARD_FILE).is_file() else []
    return history, dict(TrainingFolder(model).read_settings()) if history else {}
