"""A step's gradient: its batch is cut to fit the device, and the parts' gradients are summed."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from step_datagen import StepError
from step_trainer import hardware
from step_trainer.backbone import TrainingPass
from step_trainer.budget import Budget, MicroBatchPlan
from step_trainer.data.cutting import example_of_lengths
from step_trainer.data.examples import EncodedExample
from step_trainer.data.micro_batches import ExtraLabels, MicroBatch
from step_trainer.flat_weights import lay_flat, set_apart
from step_trainer.loss_scale import LossScale
from step_trainer.model import Model
from step_trainer.settings import RunSettings

Tensors = TypeVar("Tensors")

log = logging.getLogger(__name__)


class ExtraLoss(Protocol):
    """What an objective adds to the cross-entropy of its targets."""

    def labels(
        self,
        examples: Sequence[EncodedExample],
        step_examples: Sequence[EncodedExample],
        prefix_length: int,
    ) -> ExtraLabels:
        """The labels of a micro-batch's `examples`. This runs ahead, and must use no device."""

    def loss(self, micro: MicroBatch, forward: TrainingPass) -> Tensor:
        """A micro-batch's share of the step's loss. It must not wait for the device."""


class PreparedBatch(NamedTuple):
    """A step's examples, and this process's share of them as micro-batches."""

    examples: Sequence[EncodedExample]
    parts: list[tuple[MicroBatchPlan, MicroBatch]]
    activation_bytes: float
    """The budget that it was cut for."""
    vocabulary: Tensor | None = None
    """The tokens of the softmax, if it is not to have all."""


class Gradient:
    """Computes each step's gradient: `prepare` cuts a batch, and `compute` runs its passes.

    Every `.grad` is a view of one buffer, so that one all-reduce carries a whole step.
    Until `release`, the trained weights are views of another buffer, in the same order.
    """

    def __init__(
        self,
        model: Model,
        precision: str,
        dropout: float | None,
        run: RunSettings,
        processes: hardware.Processes = hardware.Processes(),
        optimizer_bytes: int = 0,
    ) -> None:
        self._model = model
        self._run = run
        self._processes = processes
        self._trained = _in_flat_order(model)
        self._buffer = lay_flat(self._trained)
        self.dtype = hardware.DTYPES[precision]
        self._backbone = model.backbone(self.dtype, dropout, run.compile)
        self.loss_scale = LossScale() if precision == "fp16" else None
        self.budget = Budget.of(model, self.dtype, run, optimizer_bytes)
        self.budget_halvings = 0
        """How often the budget was halved for lack of memory."""
        self.loss = torch.zeros(())
        """This process's share of the last step's loss. Reading it waits for the device."""

    def prepare(
        self,
        examples: Sequence[EncodedExample],
        sampled_tokens: NDArray[np.int64] | None = None,
        extra_loss: ExtraLoss | None = None,
    ) -> PreparedBatch:
        """Cut and collate a step's batch. This needs no device, and so can be done ahead.

        With `sampled_tokens`, the softmax has only those and the batch's own.
        """
        budget = self.budget
        by_length = sorted(examples, key=lambda e: len(e.source_ids) + len(e.target_ids))
        share = by_length[self._processes.rank :: self._processes.size]
        parts = [(plan, self._collate(plan, examples, extra_loss)) for plan in budget.plan(share)]
        vocabulary = None
        if sampled_tokens is not None:
            vocabulary = _vocabulary(examples, sampled_tokens)
        return PreparedBatch(examples, parts, budget.activation_bytes, vocabulary)

    def compute(self, batch: PreparedBatch, seed: int, extra_loss: ExtraLoss | None = None) -> None:
        """Leave the gradient of the batch's mean token loss in `.grad`.

        This waits for the device only in fp16, where a step that overflows is repeated.
        """
        self._backbone.refresh()
        while True:
            self._accumulate_within_memory(batch, seed, extra_loss)
            self._processes.sum(self._buffer)
            if self.loss_scale is None:
                return
            self._buffer.div_(self.loss_scale.value)
            if self._buffer.sum().isfinite():
                return
            self.loss_scale.halve()

    def clip(self, max_norm: float) -> None:
        """Scale the gradient down to `max_norm`, if it is longer."""
        torch.nn.utils.clip_grad_norm_(self._trained, max_norm, foreach=True)

    def set_budget_halvings(self, halvings: int) -> None:
        """Make the budget that of `--preset`, halved so many times."""
        room = self.budget.activation_bytes / 2 ** (halvings - self.budget_halvings)
        self.budget = dataclasses.replace(self.budget, activation_bytes=room)
        self.budget_halvings = halvings

    def share_budget(self) -> None:
        """Take the smallest budget of any process, which is the one that a checkpoint stores."""
        self.set_budget_halvings(self._processes.max(self.budget_halvings))

    def try_longest(self, longest: tuple[int, int], batch_size: int) -> None:
        """Run the fullest micro-batch of the longest example, so that a run fails now or never."""
        source, target = longest
        free_positions = self.budget.backbone.longest_target(source + self._model.prefix_length)
        example = example_of_lengths(source, min(target, free_positions))
        batch = self.prepare([example] * batch_size)
        # A slice, since one of several processes may have no micro-batch at all.
        fullest = sorted(batch.parts, key=lambda part: len(part[0].examples))[-1:]
        self._accumulate_within_memory(batch._replace(parts=fullest), seed=0, extra_loss=None)

    def release(self) -> None:
        """Drop the gradients, and give each weight memory of its own again."""
        self._model.eval()
        self._model.zero_grad()
        del self._buffer, self._backbone
        set_apart(self._trained)

    def _collate(
        self,
        plan: MicroBatchPlan,
        step_examples: Sequence[EncodedExample],
        extra_loss: ExtraLoss | None,
    ) -> MicroBatch:
        micro = self._model.collate(plan.examples)
        if extra_loss is None:
            return micro
        labels = extra_loss.labels(plan.examples, step_examples, self._model.prefix_length)
        return micro._replace(extra_labels=labels)

    def _accumulate_within_memory(
        self, batch: PreparedBatch, seed: int, extra_loss: ExtraLoss | None
    ) -> None:
        """`_accumulate`, again and again with a smaller budget for as long as memory runs out."""
        while True:
            # The batch was prepared ahead, perhaps before the budget was last halved.
            if batch.activation_bytes != self.budget.activation_bytes:
                batch = self._cut_again(batch, extra_loss)
            hardware.seed_randomness(self._model.device, seed)
            # These hold for the backward pass too, which may recompute attention, and compile.
            with (
                hardware.allowing_tf32(self._run.precision != "fp32"),
                hardware.without_cudnn_attention(),
                hardware.reporting_failure_to_compile(),
            ):
                failed = self._accumulate(batch, extra_loss)
            if failed is None:
                return
            torch.cuda.empty_cache()
            self._halve_budget(failed)

    def _accumulate(
        self, batch: PreparedBatch, extra_loss: ExtraLoss | None
    ) -> MicroBatchPlan | None:
        """Add up the gradients. Returns the micro-batch that ran out of memory, if one did."""
        self._buffer.zero_()
        self.loss = self._buffer.new_zeros(())
        step_tokens = max(1, sum(len(example.target_ids) for example in batch.examples))
        for plan, micro in batch.parts:
            try:
                with hardware.reporting_out_of_memory("training"):
                    micro, vocabulary = self._on_device((micro, batch.vocabulary))
                    forward = self._backbone.train_on(micro, plan.recompute, vocabulary)
                    token_loss = forward.loss / step_tokens
                    loss = token_loss
                    if extra_loss is not None:
                        loss = token_loss + extra_loss.loss(micro, forward)
                    scaled = loss if self.loss_scale is None else loss * self.loss_scale.value
                    torch.autograd.backward(scaled)
            except hardware.OutOfMemory:
                return plan
            # A step that trains only the encoder has no token loss, and logs its extra loss.
            logged_loss = token_loss if micro.has_targets else loss
            self.loss += logged_loss.detach()
        return None

    def _on_device(self, tensors: Tensors) -> Tensors:
        device = self._model.device
        if device.type == "cpu":
            return tensors
        # Only a copy from pinned memory leaves the host free to run ahead.
        with torch.cuda.device(device):
            moved: Tensors = tree_map_only(
                Tensor, lambda tensor: tensor.pin_memory().to(device, non_blocking=True), tensors
            )
        return moved

    def _cut_again(self, batch: PreparedBatch, extra_loss: ExtraLoss | None) -> PreparedBatch:
        share = [example for plan, _ in batch.parts for example in plan.examples]
        parts = [
            (plan, self._collate(plan, batch.examples, extra_loss))
            for plan in self.budget.plan(share)
        ]
        return batch._replace(parts=parts, activation_bytes=self.budget.activation_bytes)

    def _halve_budget(self, failed: MicroBatchPlan) -> None:
        """Halve it until the `failed` micro-batch no longer fits. Give up if that cannot help."""
        may_recompute = self._run.activation_checkpointing != "never"
        is_alone = len(failed.examples) == 1
        if is_alone and (failed.recompute or not may_recompute):
            cure = "a smaller model" if may_recompute else "--activation-checkpointing auto"
            raise StepError(
                f"out of memory on a single instance of {failed.shape.source_tokens} source and "
                f"{failed.shape.target_tokens} target tokens. Free the device, or use {cure}."
            )
        size = self.budget.backbone.activation_bytes(failed.shape, failed.recompute)
        while self.budget.activation_bytes >= size:
            self.set_budget_halvings(self.budget_halvings + 1)
        log.warning(
            "out of memory: repeating the step with %.3g GB for each micro-batch",
            self.budget.activation_bytes / 1e9,
        )


def _vocabulary(examples: Sequence[EncodedExample], sampled_tokens: NDArray[np.int64]) -> Tensor:
    """The sampled tokens and the examples' own, sorted."""
    own = set[int]().union(*[example.source_ids for example in examples])
    own.update(*[example.target_ids for example in examples])
    counts = np.bincount(np.concatenate([sampled_tokens, np.fromiter(own, np.int64)]))
    return torch.from_numpy(np.flatnonzero(counts > 0))


def _in_flat_order(model: Model) -> list[nn.Parameter]:
    """The trained weights, in the order in which they lie in their buffer.

    Those of one shape are neighbours, so that one operation can serve them all. The large ones
    come first, and so start at aligned addresses.
    """
    parameters = dict.fromkeys([*model.backbone().joined_weights(), *model.parameters()])
    trained = (parameter for parameter in parameters if parameter.requires_grad)
    return sorted(trained, key=lambda parameter: (-parameter.numel(), parameter.shape))
