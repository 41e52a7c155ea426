"""An instance or a pair as a model takes it: ids, and no text."""

from collections.abc import Sequence
from typing import NamedTuple

RuleIds = tuple[tuple[int, int], ...]
"""(relation id, operation id) for each rule, in the order of the prefix."""


class Guides(NamedTuple):
    """What the tree says about an example's positions, for the fast recipe's auxiliary losses.

    The rules, the words and end-of-sequence are the source's *items*, numbered from 1.
    """

    source: Sequence[tuple[int, int, int, int, int]]
    """For each source position: its item and, for a word's token, the items of its rule and its
    head, its relation id + 1 and its operation id + 1. A 0 stands for none."""
    target: Sequence[int]
    """For each target token, the item that it comes from, or 0."""


class EncodedExample(NamedTuple):
    rule_ids: Sequence[tuple[int, int]]
    source_ids: Sequence[int]
    target_ids: Sequence[int] = ()
    guides: Guides | None = None

    def lengths(self, tuned_prefix: int = 0) -> tuple[int, int]:
        """The positions of the source, with its rules or a tuned prefix, and of the target."""
        return (tuned_prefix or len(self.rule_ids)) + len(self.source_ids), len(self.target_ids)
