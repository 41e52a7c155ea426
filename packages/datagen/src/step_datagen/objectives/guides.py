"""What a tree says about an instance's tokens, for the fast recipe's auxiliary losses."""

from collections.abc import Sequence
from typing import NamedTuple

from step_datagen.formats.examples import Guides


class WordFacts(NamedTuple):
    tokens: int
    head: int
    """Counted from 1, and 0 for the root."""
    relation_id: int
    rule: int | None
    """The place in the prefix of the rule for this word, counted from 0."""
    operation_id: int
    """One past the last, if it has no rule."""


def guides_of(
    rules: int, words: Sequence[WordFacts], origins: Sequence[int], output_tokens: Sequence[int]
) -> Guides:
    """`origins` has each output word's position in the source, or -1.

    A word without a rule or a head is led to end-of-sequence.
    """
    first_word, end = rules + 1, rules + len(words) + 1
    source = [(item, 0, 0, 0, 0) for item in range(1, first_word)]
    for item, word in enumerate(words, first_word):
        rule = end if word.rule is None else word.rule + 1
        head = first_word + word.head - 1 if word.head else end
        source += [(item, rule, head, word.relation_id + 1, word.operation_id + 1)] * word.tokens
    target = [
        first_word + origin if origin >= 0 else 0
        for origin, tokens in zip(origins, output_tokens, strict=True)
        for _ in range(tokens)
    ]
    return Guides([*source, (end, 0, 0, 0, 0)], [*target, end])
