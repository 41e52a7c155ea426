"""The gradient of one step: over its micro-batches, over all processes, within the memory."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import torch

from step_datagen import StepError
from step_trainer.backbones.hardware import DTYPES, is_out_of_memory, keep_freed_memory
from step_trainer.backbones.packed_t5 import Forward
from step_trainer.data.examples import Example, MicroBatch
from step_trainer.data.micro_batches import Budget, Cut
from step_trainer.loop.processes import Processes
from step_trainer.model.model import Model
from step_trainer.settings import RunSettings

log = logging.getLogger(__name__)


class Batch(NamedTuple):
    """A step's examples, and this process's share of them as micro-batches."""

    examples: Sequence[Example]
    parts: list[tuple[Cut, MicroBatch]]
    budget: Budget


class Outcome(NamedTuple):
    loss: float
    stop: bool
    """Whether any process was asked to stop."""


class Gradient:
    """Every `.grad` is a view of one buffer, so that one all-reduce carries a whole step.

    The buffer ends in what else the processes tell each other: the loss, a request to stop, and
    how often each has halved its budget.
    """

    def __init__(
        self,
        model: Model,
        precision: str,
        dropout: float | None,
        run: RunSettings,
        processes: Processes = Processes(),
        halvings: int = 0,
    ) -> None:
        self._model, self._run, self._processes = model, run, processes
        self.dtype = DTYPES[precision]
        self._dropout = model.t5.config.dropout_rate if dropout is None else dropout
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        sizes = [parameter.numel() for parameter in trained] + [2 + processes.size]
        self._buffer = torch.zeros(sum(sizes), device=model.device)
        *gradients, self._news = torch.split(self._buffer, sizes)
        for parameter, gradient in zip(trained, gradients, strict=True):
            parameter.grad = gradient.view_as(parameter)
        self._set_halvings(halvings)
        if model.device.type == "cpu":
            keep_freed_memory()

    def prepare(self, examples: Sequence[Example]) -> Batch:
        """The part of a step that needs no device, and so can be done ahead."""
        rank, size = self._processes
        by_length = sorted(examples, key=lambda e: len(e.source_ids) + len(e.target_ids))
        return self._collate(examples, by_length[rank::size])

    def compute(self, batch: Batch, seed: int, stop: bool = False) -> None:
        """Leave the gradient of the batch's mean token loss in `.grad`. Waits for no device."""
        self._accumulate_within_memory(batch, seed)
        self._news[1].fill_(stop)
        self._news[2 + self._processes.rank].fill_(self.halvings)
        self._processes.sum(self._buffer)

    def outcome(self) -> Outcome:
        """Of the last `compute`. This is the step's one wait for the device."""
        loss, stop, *halvings = self._news.tolist()
        if max(halvings) > self.halvings:
            self._set_halvings(int(max(halvings)))
        return Outcome(loss, stop > 0)

    def try_worst(self, longest: Example, batch_size: int) -> None:
        """Run the fullest micro-batch of the longest example, so that a run fails now or never."""
        examples = [longest] * -(-batch_size // self._processes.size)
        worst = self.budget.cut(examples)[0].examples
        self._accumulate_within_memory(self._collate(worst, worst), seed=0)

    def _collate(self, examples: Sequence[Example], share: Sequence[Example]) -> Batch:
        budget = self.budget
        parts = [(cut, self._model.collate(cut.examples)) for cut in budget.cut(share)]
        if self._model.device.type == "cuda":
            with torch.cuda.device(self._model.device):
                parts = [(cut, micro.pinned()) for cut, micro in parts]
        return Batch(examples, parts, budget)

    def _accumulate_within_memory(self, batch: Batch, seed: int) -> None:
        while True:
            if batch.budget is not self.budget:
                share = [example for cut, _ in batch.parts for example in cut.examples]
                batch = self._collate(batch.examples, share)
            torch.manual_seed(seed)
            failed = self._accumulate(batch)
            if failed is None:
                return
            torch.cuda.empty_cache()
            self._halve(failed)

    def _accumulate(self, batch: Batch) -> Cut | None:
        """Returns the micro-batch that ran out of memory, if one did."""
        model = self._model
        self._buffer.zero_()
        tokens = sum(len(example.target_ids) for example in batch.examples)
        forward = Forward(model.t5, self.dtype, self._dropout, compiled=self._run.compile)
        for cut, micro in batch.parts:
            try:
                micro = micro.to(model.device)
                loss = forward.summed_loss(model(micro, forward, cut.recompute), micro.labels)
                loss = loss / tokens
                torch.autograd.backward(loss)
            except RuntimeError as error:
                if is_out_of_memory(error):
                    return cut
                if type(error).__module__.startswith(("torch._dynamo", "torch._inductor")):
                    reason = str(error).partition("\n")[0]
                    raise StepError(f"--compile fails here ({reason}). Leave it out.") from None
                raise
            self._news[0].add_(loss.detach())
        return None

    def _halve(self, failed: Cut) -> None:
        may_recompute = self._run.activation_checkpointing != "never"
        if len(failed.examples) == 1 and (failed.recompute or not may_recompute):
            cure = "a smaller model" if may_recompute else "--activation-checkpointing auto"
            raise StepError(
                f"out of memory on a single instance of {failed.shape.source_tokens} source and "
                f"{failed.shape.target_tokens} target tokens. Free the device, or use {cure}."
            )
        size = self.budget.memory.activation_bytes(failed.shape, failed.recompute)
        while self.budget.activation_bytes >= size:
            self._set_halvings(self.halvings + 1)
        log.warning(
            "out of memory: repeating the step with %.3g GB for each micro-batch",
            self.budget.activation_bytes / 1e9,
        )

    def _set_halvings(self, halvings: int) -> None:
        self.halvings = halvings
        self.budget = Budget.of(self._model, self.dtype, self._run, halvings)
