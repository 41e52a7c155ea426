"""A step's gradient: its batch is cut to fit the device, and the parts' gradients are summed."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from step_datagen import EncodedExample, StepError
from step_trainer import hardware
from step_trainer.backbone import Backbone
from step_trainer.data.cutting import Shape, attention_pairs, example_of_lengths, split_to_fit
from step_trainer.data.micro_batches import MicroBatch
from step_trainer.fast_recipe import guidance_loss
from step_trainer.flat_weights import lay_flat, set_apart
from step_trainer.model import Model
from step_trainer.settings import RunSettings

_CPU_ACTIVATION_BYTES = 2e9
_LEAST_ACTIVATION_BYTES = 1e8
# Padded query-key pairs that cost about as much time as one more micro-batch does. The figure for
# cards is an estimate: a larger card is a faster one, while launching its kernels costs the same.
_CPU_PADDING = 60_000
_PADDING_PER_GB = 100_000

log = logging.getLogger(__name__)


class MicroBatchPlan(NamedTuple):
    examples: list[EncodedExample]
    shape: Shape
    recompute: bool
    """Whether it runs with activation checkpointing."""


@dataclasses.dataclass(frozen=True)
class Budget:
    """What one micro-batch may cost."""

    backbone: Backbone
    activation_bytes: float
    padded_pairs: int
    activation_checkpointing: str
    tuned_prefix: int

    @classmethod
    def of(cls, model: Model, dtype: torch.dtype, run: RunSettings, reserved: int = 0) -> "Budget":
        """What `--preset` leaves beside the weights, their gradients and the `reserved` bytes."""
        backbone, device = model.backbone(dtype, compiled=run.compile), model.device
        if (memory := hardware.tensor_memory(device, run.preset)) is None:
            free, padding = _CPU_ACTIVATION_BYTES, _CPU_PADDING
        else:
            free = memory - fixed_bytes(model, backbone) - reserved
            free = max(free, _LEAST_ACTIVATION_BYTES)
            padding = round(memory / hardware.TENSOR_SHARE / 1e9 * _PADDING_PER_GB)
        return cls(backbone, free, padding, run.activation_checkpointing, model.prefix_length)

    def plan(self, examples: Sequence[EncodedExample]) -> list[MicroBatchPlan]:
        """Micro-batches of similar lengths. An example that exceeds the budget stands alone."""
        always, auto = (self.activation_checkpointing == mode for mode in ("always", "auto"))
        ordered = sorted(examples, key=lambda example: -attention_pairs(*self._lengths(example)))
        parts = split_to_fit(ordered, self._lengths, lambda shape: self._allows(shape, always))
        return [
            MicroBatchPlan(part, shape, always or (auto and not self._allows(shape, False)))
            for part, shape in parts
        ]

    def _allows(self, shape: Shape, recompute: bool) -> bool:
        fits = self.backbone.activation_bytes(shape, recompute) <= self.activation_bytes
        return fits and self.backbone.padding_cost(shape) <= self.padded_pairs

    def _lengths(self, example: EncodedExample) -> tuple[int, int]:
        return example.lengths(self.tuned_prefix)


def fixed_bytes(model: Model, backbone: Backbone) -> int:
    """The memory that training takes whatever the micro-batch: weights, gradients, workspace."""
    weights = sum(parameter.numel() for parameter in model.parameters())
    trained = [parameter.numel() for parameter in model.parameters() if parameter.requires_grad]
    # Three of the largest gradient: the loss's, a slice's share of that, and the embedding's.
    return 4 * (weights + sum(trained) + 3 * max(trained)) + backbone.workspace_bytes()


class PreparedBatch(NamedTuple):
    """A step's examples, and this process's share of them as micro-batches."""

    examples: Sequence[EncodedExample]
    parts: list[tuple[MicroBatchPlan, MicroBatch]]
    budget: Budget
    vocabulary: Tensor | None = None
    """The tokens of the softmax, if it is not to have all."""


class Gradient:
    """Every `.grad` is a view of one buffer, so that one all-reduce carries a whole step.

    Until `release`, the trained weights are views of another buffer, in the same order.
    """

    def __init__(
        self,
        model: Model,
        precision: str,
        dropout: float | None,
        run: RunSettings,
        processes: hardware.Processes = hardware.Processes(),
        halvings: int = 0,
        optimizer_bytes: int = 0,
    ) -> None:
        self._model, self._run, self._processes = model, run, processes
        self.dtype, self._dropout = hardware.DTYPES[precision], dropout
        self._trained = _in_flat_order(model)
        self._buffer = lay_flat(self._trained)
        self.loss = torch.zeros(())
        """This process's share of the last step's loss. Reading it waits for the device."""
        self.budget, self.halvings = Budget.of(model, self.dtype, run, optimizer_bytes), 0
        self._set_halvings(halvings)

    def prepare(
        self, examples: Sequence[EncodedExample], sampled_tokens: NDArray[np.int64] | None = None
    ) -> PreparedBatch:
        """Cut and collate a step's batch. This needs no device, and so can be done ahead.

        With `sampled_tokens`, the softmax has only those and the batch's own.
        """
        by_length = sorted(examples, key=lambda e: len(e.source_ids) + len(e.target_ids))
        batch = self._cut(examples, by_length[self._processes.rank :: self._processes.size])
        if sampled_tokens is None:
            return batch
        in_batch = [token for e in examples for token in (*e.source_ids, *e.target_ids)]
        return batch._replace(vocabulary=torch.from_numpy(np.union1d(sampled_tokens, in_batch)))

    def compute(self, batch: PreparedBatch, seed: int) -> None:
        """Leave the gradient of the batch's mean token loss in `.grad`. Waits for no device."""
        self._accumulate_within_memory(batch, seed)
        self._processes.sum(self._buffer)

    def _accumulate(self, batch: PreparedBatch) -> MicroBatchPlan | None:
        """Add up the gradients. Returns the micro-batch that ran out of memory, if one did."""
        model, vocabulary = self._model, batch.vocabulary
        self.loss = self._buffer.zero_().new_zeros(())
        tokens = max(1, sum(len(example.target_ids) for example in batch.examples))
        if vocabulary is not None:
            vocabulary = vocabulary.to(model.device, non_blocking=True)
        backbone = model.backbone(self.dtype, self._dropout, self._run.compile)
        for plan, micro in batch.parts:
            try:
                with hardware.reporting_out_of_memory("training"):
                    micro = micro.to(model.device)
                    passed = backbone.train_on(micro, plan.recompute, vocabulary)
                    loss = total = passed.loss / tokens
                    if len(micro.source_guides):
                        rules = model.rule_embeddings
                        total = loss + guidance_loss(rules, micro, passed, batch.examples)
                    if tagger := model.tagger:
                        total = loss + tagger.loss(plan.examples, micro, passed.encoded) / tokens
                    torch.autograd.backward(total)
            except hardware.OutOfMemory:
                return plan
            self.loss += (loss if len(micro.target_ids) else total).detach()
        return None

    def _accumulate_within_memory(self, batch: PreparedBatch, seed: int) -> None:
        while True:
            if batch.budget is not self.budget:
                share = [example for plan, _ in batch.parts for example in plan.examples]
                batch = self._cut(batch.examples, share)._replace(vocabulary=batch.vocabulary)
            torch.manual_seed(seed)
            # Activation checkpointing runs attention in the backward pass too, and that compiles.
            tf32 = hardware.allowing_tf32(self._run.precision != "fp32")
            with tf32, hardware.without_cudnn_attention(), hardware.reporting_failure_to_compile():
                failed = self._accumulate(batch)
            if failed is None:
                return
            torch.cuda.empty_cache()
            self._halve_budget(failed)

    def clip(self, max_norm: float) -> None:
        """Scale the gradient down to `max_norm`, if it is longer."""
        torch.nn.utils.clip_grad_norm_(self._trained, max_norm, foreach=True)

    def share_halvings(self) -> None:
        """Take the smallest budget of any process, which is the one that a checkpoint stores."""
        if (most := self._processes.max(self.halvings)) > self.halvings:
            self._set_halvings(most)

    def try_longest(self, longest: tuple[int, int], batch_size: int) -> None:
        """Run the fullest micro-batch of the longest example, so that a run fails now or never."""
        room = self.budget.backbone.longest_target(longest[0] + self._model.prefix_length)
        example = example_of_lengths(longest[0], min(longest[1], room))
        worst = self.budget.plan([example] * -(-batch_size // self._processes.size))[0].examples
        self._accumulate_within_memory(self._cut(worst, worst), seed=0)

    def release(self) -> None:
        """Drop the gradients, and leave the model as any other."""
        self._model.eval().zero_grad()
        del self._buffer
        set_apart(self._trained)

    def _cut(
        self, examples: Sequence[EncodedExample], share: Sequence[EncodedExample]
    ) -> PreparedBatch:
        budget = self.budget
        parts = [(plan, self._model.collate(plan.examples)) for plan in budget.plan(share)]
        if self._model.device.type == "cuda":
            with torch.cuda.device(self._model.device):
                parts = [(plan, tree_map_only(Tensor, Tensor.pin_memory, m)) for plan, m in parts]
        return PreparedBatch(examples, parts, budget)

    def _halve_budget(self, failed: MicroBatchPlan) -> None:
        may_recompute = self._run.activation_checkpointing != "never"
        if len(failed.examples) == 1 and (failed.recompute or not may_recompute):
            cure = "a smaller model" if may_recompute else "--activation-checkpointing auto"
            raise StepError(
                f"out of memory on a single instance of {failed.shape.source_tokens} source and "
                f"{failed.shape.target_tokens} target tokens. Free the device, or use {cure}."
            )
        size = self.budget.backbone.activation_bytes(failed.shape, failed.recompute)
        while self.budget.activation_bytes >= size:
            self._set_halvings(self.halvings + 1)
        log.warning(
            "out of memory: repeating the step with %.3g GB for each micro-batch",
            self.budget.activation_bytes / 1e9,
        )

    def _set_halvings(self, halvings: int) -> None:
        room = self.budget.activation_bytes / 2 ** (halvings - self.halvings)
        self.budget = dataclasses.replace(self.budget, activation_bytes=room)
        self.halvings = halvings


def _in_flat_order(model: Model) -> list[nn.Parameter]:
    """The trained weights by shape. The large ones come first, and so start at aligned places."""
    parameters = dict.fromkeys([*model.backbone().joined_weights(), *model.parameters()])
    trained = (parameter for parameter in parameters if parameter.requires_grad)
    return sorted(trained, key=lambda parameter: (-parameter.numel(), parameter.shape))
