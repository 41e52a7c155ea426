"""What decoding learns from the training pairs, and keeps in the model's card."""

import logging

from msgspec.structs import replace

from step_trainer.data.pairs import EncodedPairs
from step_trainer.decoding.documents import describe_sources
from step_trainer.decoding.drafts import learn_draft_rules
from step_trainer.decoding.marks import count_changes
from step_trainer.formats.model_card import ModelCard

log = logging.getLogger(__name__)


def learn_from_pairs(card: ModelCard, train: EncodedPairs) -> ModelCard:
    """The card of a model that is fine-tuned on `train`."""
    sources = describe_sources([pair.source for pair in train.pairs])
    if not sources.single_sentences:
        log.info("many sources have several sentences, so predict will give the model whole inputs")
    texts = [(pair.source, target) for pair in train.pairs for target in pair.references]
    return replace(
        card,
        finetuned=True,
        longest_target=train.longest[1],
        draft_rules=learn_draft_rules(train.examples),
        sources=sources,
        target_changes=count_changes(texts),
    )
