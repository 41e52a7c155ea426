"""`pretrain --recipe fast`: its rates and auxiliary losses. See docs/reference/pretrain.md."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from step_trainer.backbone import TrainingPass
from step_trainer.data.aux_labels import joined_labels
from step_trainer.data.examples import EncodedExample
from step_trainer.data.micro_batches import ExtraLabels, MicroBatch

LEAST_STEPS = 1000
"""The length of a run on a small corpus, unless a flag sets it."""
RULE_RATE_FACTOR = 3.0
"""New rule embeddings learn this much faster than the weights."""
NAME_SIMILARITY = 0.7
"""The cosine of a new rule embedding with the mean embedding of its name's tokens."""

_LEARNING_RATE = 8e-3
_TUNED_STEPS = 1000
_AUXILIARY_WEIGHT = 0.3
_LEAST_ATTENTION = 1e-6


def learning_rate(steps: int) -> float:
    """Lower in long runs, so that noise moves the weights no further than in a short one."""
    return _LEARNING_RATE * min(1.0, math.sqrt(_TUNED_STEPS / steps))


class AuxiliaryLoss:
    """An `ExtraLoss` from what the trees say. Each of its terms is a mean over the whole step.

    The encoder tells each word's relation and operation. One head attends to a word's rule, one to
    its head in the tree, and one from an output token to its source word.
    """

    def __init__(self, relation_embeddings: Tensor, operation_embeddings: Tensor) -> None:
        self._relation_embeddings = relation_embeddings
        self._operation_embeddings = operation_embeddings

    def labels(
        self,
        examples: Sequence[EncodedExample],
        step_examples: Sequence[EncodedExample],
        prefix_length: int,
    ) -> ExtraLabels:
        labels = joined_labels(examples)
        word_tokens = sum(len(example.source_ids) - 1 for example in step_examples)
        copied_tokens = np.count_nonzero(joined_labels(step_examples).target)
        return ExtraLabels(
            source=torch.from_numpy(labels.source),
            step_counts=torch.tensor([word_tokens, max(1, copied_tokens)]),
            target=torch.from_numpy(labels.target),
            for_attention=True,
        )

    def loss(self, micro: MicroBatch, forward: TrainingPass) -> Tensor:
        assert micro.extra_labels is not None
        items, rules, heads, relations, operations = micro.extra_labels.source.unbind(1)
        word_tokens, copied_tokens = micro.extra_labels.step_counts
        keys = micro.source.pad(items)
        # A last row of zeros stands for "no rule".
        operation_embeddings = functional.pad(self._operation_embeddings, (0, 0, 0, 1))
        of_source = _classify(forward.encoded, self._relation_embeddings, relations)
        of_source += _classify(forward.encoded, operation_embeddings, operations)
        for name, wanted in ("rule", rules), ("head", heads):
            if name in forward.attention:  # An encoder of one layer has no "head".
                of_source += _attend(forward.attention[name], micro.source.pad(wanted), keys)
        loss: Tensor = of_source / word_tokens
        if micro.has_targets:
            assert micro.extra_labels.target is not None
            wanted = micro.target.pad(micro.extra_labels.target)
            loss += _attend(forward.attention["source"], wanted, keys) / copied_tokens
        return _AUXILIARY_WEIGHT * loss


def _attend(weights: Tensor, wanted: Tensor, keys: Tensor) -> Tensor:
    """Minus the log of each query's attention on the positions of its wanted item, summed."""
    on_item = (weights * (wanted[:, :, None] == keys[:, None])).sum(-1)
    return -((on_item + _LEAST_ATTENTION).log() * (wanted > 0)).sum()


def _classify(hidden: Tensor, rows: Tensor, labels: Tensor) -> Tensor:
    """The summed cross-entropy of picking each token's row of the rule embeddings."""
    hidden = functional.rms_norm(hidden.float(), hidden.shape[1:])
    logits = hidden @ functional.normalize(rows).T
    return functional.cross_entropy(logits, labels - 1, ignore_index=-1, reduction="sum")
