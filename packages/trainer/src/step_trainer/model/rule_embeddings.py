"""The embeddings of relations and operations, as pre-training starts them."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from step_trainer.model.card import ModelCard
from step_trainer.model.model import Model


@torch.no_grad()
def start_rule_embeddings(
    model: Model, card: ModelCard, seed: int, scale: float, name_similarity: float
) -> None:
    """Give `model` the embeddings that `card` calls for. It keeps those that it has already.

    A new one is random, with the standard deviation `scale`. `name_similarity` is its cosine with
    the embedding of its name.
    """
    tokens = model.backbone().token_embeddings.weight
    generator = torch.Generator().manual_seed(seed)

    def start(
        keys: Sequence[object], names: Sequence[str], known: Sequence[object], old: Tensor | None
    ) -> nn.Parameter:
        new = torch.randn(len(keys), tokens.shape[1], generator=generator).to(model.device)
        if name_similarity:
            named = torch.stack([tokens[model.codec.encode(name)[:-1]].mean(0) for name in names])
            named = functional.rms_norm(named - named.mean(0), named.shape[1:])
            new = name_similarity * named + math.sqrt(1 - name_similarity**2) * new
        new = new * scale
        for number, key in enumerate(keys):
            if old is not None and key in known:
                new[number] = old[known.index(key)]
        return nn.Parameter(new)

    model.relation_embeddings = start(
        card.relations, card.relations, model.card.relations, model.relation_embeddings
    )
    names = [operation.name for operation in card.operations]
    model.operation_embeddings = start(
        card.operations, names, model.card.operations, model.operation_embeddings
    )
