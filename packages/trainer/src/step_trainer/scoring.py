"""Loss and exact match from one teacher-forced pass.

Greedy decoding is right exactly when every teacher-forced guess is, so nothing is decoded.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from step_trainer.budget import Budget
from step_trainer.data.examples import EncodedExample
from step_trainer.data.micro_batches import MicroBatch
from step_trainer.hardware import halving_on_out_of_memory
from step_trainer.model import Model


class ExampleScore(NamedTuple):
    loss: float
    """Summed over the target's tokens."""
    right_tokens: int
    tokens: int

    @property
    def exact(self) -> bool:
        return self.right_tokens == self.tokens


@torch.no_grad()
def score_held_out(
    model: Model, examples: Sequence[EncodedExample], dtype: torch.dtype, budget: Budget
) -> dict[str, float]:
    """The mean loss of a token, and the exact match and token accuracy in percent."""
    backbone = model.backbone(dtype)
    scores = []

    def score(part: Sequence[EncodedExample]) -> list[ExampleScore]:
        micro = model.collate(part).to(model.device)
        return score_examples(backbone.logits(micro), micro)

    for plan in budget.plan(examples):
        scores += halving_on_out_of_memory(score, plan.examples, "scoring")
    tokens = sum(score.tokens for score in scores)
    return {
        "loss": sum(score.loss for score in scores) / tokens,
        "exact_match": 100 * sum(score.exact for score in scores) / len(scores),
        "token_accuracy": 100 * sum(score.right_tokens for score in scores) / tokens,
        "instances": len(scores),
    }


def score_examples(slices: Iterable[Tensor], micro: MicroBatch) -> list[ExampleScore]:
    """Score each example from the logits of its target tokens, which are overwritten."""
    labels = micro.target_ids
    right = torch.empty_like(labels)
    losses = torch.empty_like(labels, dtype=torch.float32)
    rows = slice(0, 0)
    for logits in slices:
        rows = slice(rows.stop, rows.stop + len(logits))
        best, guesses = logits.max(-1, keepdim=True)
        right[rows] = guesses[:, 0] == labels[rows]
        # In place, and freed at once: the logits are the largest tensor of a pass.
        label_logits = logits.sub_(best).gather(1, labels[rows, None])[:, 0]
        losses[rows] = logits.exp_().sum(-1).log() - label_logits
        del logits
    columns = (micro.target.pad(losses), micro.target.pad(right), micro.target.real)
    return list(map(ExampleScore, *(column.sum(1).tolist() for column in columns)))
