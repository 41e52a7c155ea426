"""`pretrain --recipe fast`: its rates and auxiliary losses. docs/training.md has the reasons."""

import math
from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional

from step_datagen import EncodedExample
from step_trainer.backbone import TrainingPass
from step_trainer.data.micro_batches import MicroBatch

LEAST_STEPS = 1000
"""The length of a run on a small corpus, unless a flag sets it."""
RULE_RATE_FACTOR = 3.0
"""New rule embeddings learn this much faster than the weights."""
NAME_SIMILARITY = 0.7
"""The cosine of a new rule embedding with the mean embedding of its name's tokens."""

_LEARNING_RATE, _TUNED_STEPS = 8e-3, 1000
_GUIDANCE_WEIGHT, _LEAST_ATTENTION = 0.3, 1e-6


def learning_rate(steps: int) -> float:
    """Lower in long runs, so that noise moves the weights no further than in a short one."""
    return _LEARNING_RATE * min(1.0, math.sqrt(_TUNED_STEPS / steps))


def guidance_loss(
    rule_embeddings: Sequence[Tensor],
    micro: MicroBatch,
    passed: TrainingPass,
    step: Sequence[EncodedExample],
) -> Tensor:
    """A micro-batch's share of the auxiliary losses, each a mean over the whole `step`."""
    relation_rows, operation_rows = rule_embeddings
    items, rules, heads, relations, operations = micro.source_guides.unbind(1)
    keys = micro.source.pad(items)
    # A last row of zeros stands for "no rule".
    operation_rows = functional.pad(operation_rows, (0, 0, 0, 1))
    of_source = _classify(passed.encoded, relation_rows, relations)
    of_source += _classify(passed.encoded, operation_rows, operations)
    for name, wanted in ("rule", rules), ("head", heads):
        if name in passed.guided_heads:
            of_source += _attend(passed.guided_heads[name], micro.source.pad(wanted), keys)
    loss = of_source / sum(len(example.source_ids) - 1 for example in step)
    if targets := sum(item > 0 for e in step if e.guides for item in e.guides.target):
        wanted = micro.target.pad(micro.target_guides)
        loss += _attend(passed.guided_heads["source"], wanted, keys) / targets
    return _GUIDANCE_WEIGHT * loss


def _attend(weights: Tensor, wanted: Tensor, keys: Tensor) -> Tensor:
    """Minus the log of each query's attention on the positions of its wanted item, summed."""
    on_item = (weights * (wanted[:, :, None] == keys[:, None])).sum(-1)
    return -((on_item + _LEAST_ATTENTION).log() * (wanted > 0)).sum()


def _classify(hidden: Tensor, rows: Tensor, labels: Tensor) -> Tensor:
    """The summed cross-entropy of picking each token's row of the rule embeddings."""
    hidden = functional.rms_norm(hidden.float(), hidden.shape[1:])
    logits = hidden @ functional.normalize(rows).T
    return functional.cross_entropy(logits, labels - 1, ignore_index=-1, reduction="sum")
