"""The fast recipe's auxiliary losses, which tell the model what the tree says about each word."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor
from torch.nn import functional

from step_trainer.backbones.backbone import TrainingPass
from step_trainer.data.examples import EncodedExample, GuidedExample, MicroBatch
from step_trainer.model.model import Model

_WEIGHT = 0.3
_LEAST_ATTENTION = 1e-6


class GuidedTokens(NamedTuple):
    """How many tokens of a whole step have guides. Each loss is a mean over them."""

    source: int
    target: int

    @classmethod
    def of(cls, examples: Sequence[EncodedExample]) -> "GuidedTokens":
        guided = [example for example in examples if isinstance(example, GuidedExample)]
        source = sum(len(example.source_ids) - 1 for example in guided)
        return cls(source, sum(map(bool, (item for e in guided for item in e.guides.target))))


def guidance_loss(
    model: Model, micro: MicroBatch, passed: TrainingPass, tokens: GuidedTokens
) -> Tensor:
    """A micro-batch's share of the step's auxiliary loss."""
    assert model.relation_embeddings is not None and model.operation_embeddings is not None
    items, rules, heads, relations, operations = micro.source_guides.unbind(1)
    keys = micro.source.pad(items)
    # A last row of zeros stands for "no rule".
    operation_rows = functional.pad(model.operation_embeddings, (0, 0, 0, 1))
    of_source = _classify(passed.encoded, model.relation_embeddings, relations)
    of_source += _classify(passed.encoded, operation_rows, operations)
    for name, wanted in ("rule", rules), ("head", heads):
        if name in passed.guided_heads:
            of_source += _attend(passed.guided_heads[name], micro.source.pad(wanted), keys)
    loss = of_source / tokens.source
    if tokens.target:
        wanted = micro.target.pad(micro.target_guides)
        loss += _attend(passed.guided_heads["source"], wanted, keys) / tokens.target
    return _WEIGHT * loss


def _attend(weights: Tensor, wanted: Tensor, keys: Tensor) -> Tensor:
    """Minus the log of each query's attention on the positions of its wanted item, summed."""
    on_item = (weights * (wanted[:, :, None] == keys[:, None])).sum(-1)
    return -((on_item + _LEAST_ATTENTION).log() * (wanted > 0)).sum()


def _classify(hidden: Tensor, rows: Tensor, labels: Tensor) -> Tensor:
    """The summed cross-entropy of picking each token's row of the rule embeddings."""
    hidden = functional.rms_norm(hidden.float(), hidden.shape[1:])
    logits = hidden @ functional.normalize(rows).T
    return functional.cross_entropy(logits, labels - 1, ignore_index=-1, reduction="sum")
