"""What decoding learns from the training pairs, and keeps in the model's card."""

from msgspec.structs import replace

from step_trainer.data.pairs import EncodedPairs
from step_trainer.decoding.drafts import learn_draft_rules
from step_trainer.formats.model_card import ModelCard


def learn_from_pairs(card: ModelCard, train: EncodedPairs) -> ModelCard:
    """The card of a model that is fine-tuned on `train`."""
    return replace(
        card,
        finetuned=True,
        longest_target=train.longest[1],
        draft_rules=learn_draft_rules(train.examples),
    )
