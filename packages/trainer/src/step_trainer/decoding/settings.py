"""The settings of decoding."""

from typing import Annotated

from msgspec import Meta, Struct

from step_datagen.console import flag
from step_trainer.settings import Precision


class DecodeSettings(Struct, frozen=True, kw_only=True):
    """How `predict` prepares an input, and searches for its output."""

    beams: Annotated[int, flag("beam width; 1 is greedy", ge=1, le=64)] = 1
    n_best: Annotated[
        Annotated[int, Meta(ge=1, le=64)] | None,
        flag("list so many outputs with their probabilities, as JSON; it takes as many beams"),
    ] = None
    max_tokens: Annotated[
        Annotated[int, Meta(ge=1, le=16384)] | None,
        flag(
            "longest output (default: the most of 256, twice the input and twice "
            "the longest training target)"
        ),
    ] = None
    precision: Annotated[Precision, flag("in bf16 an output can depend on its batch")] = "fp32"
    by_sentence: Annotated[
        bool | None,
        flag(
            "answer an input sentence by sentence, or whole (default: by sentence, if the model "
            "was trained on single sentences)"
        ),
    ] = None
    split_words: Annotated[
        bool, flag('split raw text as pre-training saw it: "didn\'t." becomes "did n\'t ."')
    ] = False
