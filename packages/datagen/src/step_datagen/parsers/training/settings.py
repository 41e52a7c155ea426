"""The settings of `train-parser`."""

from typing import Annotated

from msgspec import Struct

from step_datagen.console.setting_types import Count, flag

LONGEST_TRAINED = 94
"""Sentences of more words are left out of training."""


class TrainParserSettings(Struct, frozen=True, kw_only=True):
    """How a treebank becomes a parser."""

    epochs: Annotated[
        Count | None, flag("passes over the treebank (default: 20 to 100, by its size)")
    ] = None
    width: Annotated[int, flag("of word vectors, and of the LSTM each way", ge=8, le=512)] = 128
    seed: Annotated[int, flag("decides the first weights and the order", ge=0, lt=2**31)] = 0
    embeddings: Annotated[
        str | None, flag("a BERT on the Hub, whose word pieces and vectors to start from", "NAME")
    ] = None
    english_rules: Annotated[
        bool, flag("split words by the embedded parser's rules, and learn no tokenizer")
    ] = False
