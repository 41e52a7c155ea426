"""Fine-tuning's second loss: the encoder tags each source token with what the target does to it."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from step_trainer.backbone import TrainingPass
from step_trainer.data.edit_tags import EditTags
from step_trainer.data.examples import EncodedExample
from step_trainer.data.micro_batches import ExtraLabels, MicroBatch

LEARNING_RATE = 5e-3


class Tagger(nn.Module):
    """An `ExtraLoss`: a linear head, which starts by guessing each tag's share."""

    def __init__(self, tags: EditTags, weight: float, width: int, device: torch.device) -> None:
        super().__init__()
        self._tags = tags
        # Otherwise, in a task with many tags, this loss would drown the decoder's.
        self._loss_weight = weight / max(1.0, tags.entropy)
        self._priors = torch.tensor([*tags.shares.values()], device=device).logit()
        self.head = nn.Parameter(torch.zeros(len(tags.shares), width, device=device))

    def labels(
        self,
        examples: Sequence[EncodedExample],
        step_examples: Sequence[EncodedExample],
        prefix_length: int,
    ) -> ExtraLabels:
        """For each source position: 1 if it holds a token and no prefix, and then its tags."""
        tables = []
        for example in examples:
            tokens = len(example.source_ids)
            positions, _ = example.lengths(prefix_length)
            table = np.zeros((positions, 1 + len(self._tags.shares)), np.float32)
            table[-tokens:, 0] = 1
            table[-tokens:, 1:] = self._tags.table([example])
            tables.append(table)
        return ExtraLabels(
            source=torch.from_numpy(np.concatenate(tables)),
            step_counts=torch.tensor(sum(len(example.target_ids) for example in step_examples)),
        )

    def loss(self, micro: MicroBatch, forward: TrainingPass) -> Tensor:
        """Summed over the source tokens and the tags, and divided by the step's target tokens."""
        labels = micro.extra_labels
        assert labels is not None
        is_token = labels.source[:, :1]
        wanted = labels.source[:, 1:]
        states = functional.rms_norm(forward.encoded.float(), forward.encoded.shape[1:])
        logits = states @ self.head.T + self._priors
        losses = functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
        return self._loss_weight * (losses * is_token).sum() / labels.step_counts
