"""Loss and exact match from one teacher-forced pass.

Greedy decoding is right exactly when every teacher-forced guess is, so nothing is decoded.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from step_trainer.backbones.packed_t5 import Forward
from step_trainer.data.examples import Example, MicroBatch
from step_trainer.data.micro_batches import Budget
from step_trainer.model.model import Model

# Logits of over 32 MB get pages of their own from glibc. Smaller ones would fragment its heap.
_LOGIT_ROWS = {"cpu": 320, "cuda": 1024}


class ExampleScore(NamedTuple):
    loss: float
    """Summed over the target's tokens."""
    right_tokens: int
    tokens: int

    @property
    def exact(self) -> bool:
        return self.right_tokens == self.tokens


@torch.no_grad()
def measure(
    model: Model, examples: Sequence[Example], dtype: torch.dtype, budget: Budget
) -> dict[str, float]:
    """The loss for each token, and the two accuracies in percent."""
    forward, scores = Forward(model.t5, dtype), []
    for cut in budget.cut(examples):
        micro = model.collate(cut.examples).to(model.device)
        scores += score_examples(logits_in_slices(forward, model(micro, forward)), micro)
    tokens = sum(score.tokens for score in scores)
    return {
        "loss": sum(score.loss for score in scores) / tokens,
        "exact_match": 100 * sum(score.exact for score in scores) / len(scores),
        "token_accuracy": 100 * sum(score.right_tokens for score in scores) / tokens,
        "instances": len(scores),
    }


def logits_in_slices(forward: Forward, decoded: Tensor) -> Iterator[Tensor]:
    for rows in torch.split(decoded, _LOGIT_ROWS[decoded.device.type]):
        yield forward.logits(rows).float()


def score_examples(slices: Iterable[Tensor], micro: MicroBatch) -> list[ExampleScore]:
    """From the logits of the target tokens end to end, which it overwrites."""
    labels, grid = micro.labels, micro.target
    right, losses = torch.empty_like(labels), labels.float()
    rows = slice(0, 0)
    for logits in slices:
        rows = slice(rows.stop, rows.stop + len(logits))
        best, guesses = logits.max(-1, keepdim=True)
        right[rows] = guesses[:, 0] == labels[rows]
        # In place, and freed at once: the logits are the largest tensor of a pass.
        own = logits.sub_(best).gather(1, labels[rows, None])[:, 0]
        losses[rows] = logits.exp_().sum(-1).log() - own
        del logits
    columns = [
        (tokens[grid.token_of_slot].view_as(grid.real) * grid.real).sum(1).tolist()
        for tokens in (losses, right)
    ]
    return list(map(ExampleScore, *columns, grid.real.sum(1).tolist()))
