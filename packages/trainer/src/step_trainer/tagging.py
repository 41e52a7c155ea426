"""Fine-tuning's second loss: the encoder tags each source token with what the target does to it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from step_datagen import EncodedExample
from step_trainer.data.edit_tags import EditTags
from step_trainer.data.micro_batches import MicroBatch

LEARNING_RATE = 5e-3


class Tagger(nn.Module):
    """A linear head, which starts by guessing each tag's share."""

    def __init__(self, tags: EditTags, weight: float, width: int, device: torch.device) -> None:
        super().__init__()
        # Otherwise, in a task with many tags, this loss would drown the decoder's.
        self._tags, self._loss_weight = tags, weight / max(1.0, tags.entropy)
        self._priors = torch.tensor([*tags.shares.values()], device=device).logit()
        self.head = nn.Parameter(torch.zeros(len(tags.shares), width, device=device))

    def loss(self, examples: Sequence[EncodedExample], micro: MicroBatch, states: Tensor) -> Tensor:
        """Weighted, and summed over the source tokens and the tags. `states` are the encoder's."""
        wanted = torch.from_numpy(self._tags.table(examples)).to(states.device, non_blocking=True)
        tokens = states[micro.source_order.argsort()[-len(wanted) :]].float()  # Not the prefix.
        logits = functional.rms_norm(tokens, tokens.shape[1:]) @ self.head.T + self._priors
        summed = functional.binary_cross_entropy_with_logits(logits, wanted, reduction="sum")
        return self._loss_weight * summed
