"""STEP models made without pre-training: a random one, and one with a look-up head."""

import torch

from step_trainer.formats.model_card import ModelCard
from treeops import operations

WIRED_HEAD = (1, 0)
WIRED_WORDS = ("the", "The", "a", "A", "these")
"""All the determiners of the example treebank."""


def untrained_step_model(model, trees):
    """A plain T5, given random rule embeddings for the relations of `trees`."""
    relations = tuple(sorted({relation for tree in trees for relation in tree.relations}))
    model.card = ModelCard(
        kind="step",
        dialect="paper",
        held_out=0.005,
        relations=relations,
        operations=operations(),
        prefix_sample=(((0, 1), (2, 3), (4, 5)),),
    )
    random, width = torch.Generator().manual_seed(0), model.t5.config.d_model
    model.relation_embeddings, model.operation_embeddings = (
        torch.nn.Parameter(torch.randn(len(names), width, generator=random))
        for names in (relations, operations())
    )
    return model


@torch.no_grad()
def wire(model, head=WIRED_HEAD, relation="det", words=WIRED_WORDS):
    """Make `head` go from every token of `words` to the rule for `relation`.

    Dimension 0 marks those tokens and dimension 1 that rule. No layer writes to either.
    """
    layer, number = head
    tokens = [token for ids in model.tokenizer.encode_words(words) for token in ids]
    for table in model.t5.shared.weight, model.relation_embeddings, model.operation_embeddings:
        table[:, :2] = 0
    model.t5.shared.weight[tokens, 0] = 3
    model.relation_embeddings[model.card.relations.index(relation), 1] = 5
    for block in model.t5.encoder.block:
        block.layer[0].SelfAttention.o.weight[:2] = 0
        block.layer[0].SelfAttention.q.weight.zero_()
        block.layer[1].DenseReluDense.wo.weight[:2] = 0
    attention, row = model.t5.encoder.block[layer].layer[0].SelfAttention, model.t5.config.d_kv
    attention.k.weight[number * row] = 0
    attention.k.weight[number * row, 1] = attention.q.weight[number * row, 0] = 4
    return model
