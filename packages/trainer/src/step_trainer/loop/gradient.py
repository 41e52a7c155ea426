"""The gradient of one step: over its micro-batches, over all processes, within the memory."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from step_datagen import StepError
from step_trainer.backbones.flat_weights import lay_flat, set_apart
from step_trainer.backbones.hardware import DTYPES, allowing_tf32, is_out_of_memory
from step_trainer.data.examples import EncodedExample, MicroBatch, example_of_lengths
from step_trainer.loop.budget import Budget, MicroBatchPlan
from step_trainer.loop.guidance import GuidedTokens, guidance_loss
from step_trainer.loop.processes import Processes
from step_trainer.model.model import Model
from step_trainer.settings import RunSettings

log = logging.getLogger(__name__)


class PreparedBatch(NamedTuple):
    """A step's examples, and this process's share of them as micro-batches."""

    examples: Sequence[EncodedExample]
    parts: list[tuple[MicroBatchPlan, MicroBatch]]
    budget: Budget
    vocabulary: Tensor | None = None
    """The tokens of the softmax, if it is not to have all."""


class Gradient:
    """Every `.grad` is a view of one buffer, so that one all-reduce carries a whole step.

    That buffer ends in what else the processes tell each other: the loss, a request to stop, and
    how often each has halved its budget. Until `release`, the trained weights are views of
    another buffer, in the same order.
    """

    def __init__(
        self,
        model: Model,
        precision: str,
        dropout: float | None,
        run: RunSettings,
        processes: Processes = Processes(),
        halvings: int = 0,
        optimizer_bytes: int = 0,
    ) -> None:
        self._model, self._run, self._processes = model, run, processes
        self.dtype = DTYPES[precision]
        self._dropout, self._optimizer_bytes = dropout, optimizer_bytes
        self._trained = trained = _in_flat_order(model)
        lay_flat(trained)
        torch.cuda.empty_cache()
        sizes = [parameter.numel() for parameter in trained] + [2 + processes.size]
        self._buffer = torch.zeros(sum(sizes), device=model.device)
        *gradients, self._status = torch.split(self._buffer, sizes)
        for parameter, gradient in zip(trained, gradients, strict=True):
            parameter.grad = gradient.view_as(parameter)
        self._set_halvings(halvings)

    def prepare(
        self, examples: Sequence[EncodedExample], sampled_tokens: NDArray[np.int64] | None = None
    ) -> PreparedBatch:
        """Cut and collate a step's batch. This needs no device, and so can be done ahead.

        With `sampled_tokens`, the softmax has only those and the batch's own.
        """
        rank, size = self._processes
        by_length = sorted(examples, key=lambda e: len(e.source_ids) + len(e.target_ids))
        batch = self._collate(examples, by_length[rank::size])
        if sampled_tokens is None:
            return batch
        in_batch = [token for e in examples for token in (*e.source_ids, *e.target_ids)]
        return batch._replace(vocabulary=torch.from_numpy(np.union1d(sampled_tokens, in_batch)))

    def compute(self, batch: PreparedBatch, seed: int, stop: bool = False) -> None:
        """Leave the gradient of the batch's mean token loss in `.grad`. Waits for no device."""
        with allowing_tf32(self._run.precision != "fp32"):
            self._accumulate_within_memory(batch, seed)
        self._status[1].fill_(stop)
        self._status[2 + self._processes.rank].fill_(self.halvings)
        self._processes.sum(self._buffer)

    def clip(self, max_norm: float) -> None:
        """Scale the gradient down to `max_norm`, if it is longer."""
        torch.nn.utils.clip_grad_norm_(self._trained, max_norm, foreach=True)

    def status(self) -> Tensor:
        """What `outcomes` needs of the last step. Waits for no device."""
        return self._status.clone()

    def outcomes(self, statuses: Sequence[Tensor]) -> tuple[list[float], bool]:
        """Some steps' losses, and whether any process is to stop. Waits for the device."""
        rows = torch.stack(list(statuses)).tolist()
        _, stop, *halvings = rows[-1]
        if max(halvings) > self.halvings:
            self._set_halvings(int(max(halvings)))
        return [row[0] for row in rows], stop > 0

    def try_longest(self, longest: tuple[int, int], batch_size: int) -> None:
        """Run the fullest micro-batch of the longest example, so that a run fails now or never."""
        room = self.budget.backbone.longest_target(longest[0] + self._model.prefix_length)
        examples = [example_of_lengths(longest[0], min(longest[1], room))] * -(
            -batch_size // self._processes.size
        )
        worst = self.budget.plan(examples)[0].examples
        with allowing_tf32(self._run.precision != "fp32"):
            self._accumulate_within_memory(self._collate(worst, worst), seed=0)

    def release(self) -> None:
        """Drop the gradients, and leave the model as any other."""
        self._model.eval().zero_grad()
        del self._buffer, self._status
        set_apart(self._trained)

    def _collate(
        self, examples: Sequence[EncodedExample], share: Sequence[EncodedExample]
    ) -> PreparedBatch:
        budget = self.budget
        parts = [(plan, self._model.collate(plan.examples)) for plan in budget.plan(share)]
        if self._model.device.type == "cuda":
            with torch.cuda.device(self._model.device):
                parts = [(plan, micro.pin_memory()) for plan, micro in parts]
        return PreparedBatch(examples, parts, budget)

    def _accumulate_within_memory(self, batch: PreparedBatch, seed: int) -> None:
        while True:
            if batch.budget is not self.budget:
                share = [example for plan, _ in batch.parts for example in plan.examples]
                batch = self._collate(batch.examples, share)._replace(vocabulary=batch.vocabulary)
            torch.manual_seed(seed)
            failed = self._accumulate(batch)
            if failed is None:
                return
            torch.cuda.empty_cache()
            self._halve_budget(failed)

    def _accumulate(self, batch: PreparedBatch) -> MicroBatchPlan | None:
        """Add up the gradients. Returns the micro-batch that ran out of memory, if one did."""
        model = self._model
        self._buffer.zero_()
        tokens = max(1, sum(len(example.target_ids) for example in batch.examples))
        guided, vocabulary = GuidedTokens.of(batch.examples), batch.vocabulary
        if vocabulary is not None:
            vocabulary = vocabulary.to(model.device, non_blocking=True)
        backbone = model.backbone(self.dtype, self._dropout, self._run.compile)
        for plan, micro in batch.parts:
            try:
                micro = micro.to(model.device)
                passed = backbone.train_on(micro, plan.recompute, vocabulary)
                loss = total = passed.loss / tokens
                if guided.source:
                    total = loss + guidance_loss(model, micro, passed, guided)
                torch.autograd.backward(total)
            except RuntimeError as error:
                if is_out_of_memory(error):
                    return plan
                if type(error).__module__.startswith(("torch._dynamo", "torch._inductor")):
                    reason = str(error).partition("\n")[0]
                    raise StepError(f"--compile fails here ({reason}). Leave it out.") from None
                raise
            self._status[0].add_((loss if len(micro.target_ids) else total).detach())
        return None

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
        self.halvings = halvings
        self.budget = Budget.of(self._model, self.dtype, self._run, halvings, self._optimizer_bytes)


def _in_flat_order(model: Model) -> list[nn.Parameter]:
    """The trained weights by shape. The large ones come first, and so start at aligned places."""
    parameters = dict.fromkeys([*model.backbone().side_by_side(), *model.parameters()])
    trained = (parameter for parameter in parameters if parameter.requires_grad)
    return sorted(trained, key=lambda parameter: (-parameter.numel(), parameter.shape))
