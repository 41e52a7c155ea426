"""Loss and exact match on held-out examples, from one teacher-forced pass."""

from collections.abc import Sequence

import torch

from step_trainer.forward import Forward
from step_trainer.kernels import LOSS_ROWS
from step_trainer.memory import Budget
from step_trainer.micro_batch import Example
from step_trainer.model import Model


@torch.no_grad()
def measure(
    model: Model, examples: Sequence[Example], dtype: torch.dtype, budget: Budget
) -> dict[str, float]:
    """Greedy decoding is right exactly when every teacher-forced guess is. In percent."""
    forward, size = Forward(model.t5, dtype), LOSS_ROWS[model.device.type]
    totals = torch.zeros(3, dtype=torch.float64, device=model.device)
    for cut in budget.cut(examples):
        micro = model.collate(cut.examples).to(model.device)
        decoded, guesses = model(micro, forward), []
        for at in range(0, len(decoded), size):
            logits = forward.logits(decoded[at : at + size]).float()
            labels = micro.labels[at : at + size]
            totals[0] += torch.nn.functional.cross_entropy(logits, labels, reduction="sum")
            guesses.append(logits.max(-1).indices)
        right = torch.cat(guesses) == micro.labels
        totals[1] += right.sum()
        totals[2] += right[micro.target.token_of_slot].view_as(micro.target.real).all(1).sum()
    loss, right_tokens, right_examples = totals.tolist()
    tokens = sum(len(example.target_ids) for example in examples)
    return {
        "loss": loss / tokens,
        "exact_match": 100 * right_examples / len(examples),
        "token_accuracy": 100 * right_tokens / tokens,
        "instances": len(examples),
    }
