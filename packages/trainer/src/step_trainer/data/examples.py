"""An instance or a pair as a model takes it: ids, and no text."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

SOURCE_LABELS = 5


class AuxLabels(NamedTuple):
    """What the tree says about an example's positions, for the fast recipe's auxiliary losses.

    The rules, the words and end-of-sequence are the source's *items*, numbered from 1. The labels
    are the bytes of 32-bit numbers, which a data worker hands over much faster than small arrays.
    """

    source_bytes: bytes
    target_bytes: bytes = b""

    @property
    def source(self) -> NDArray[np.int64]:
        """[source positions, 5], where a 0 stands for none.

        A row has the position's item. For a word's token it also has the item of its rule, the
        item of its head, its relation id + 1 and its operation id + 1.
        """
        labels = np.frombuffer(self.source_bytes, np.int32).astype(np.int64)
        return labels.reshape(-1, SOURCE_LABELS)

    @property
    def target(self) -> NDArray[np.int64]:
        """For each target token, the item that it comes from, or 0."""
        return np.frombuffer(self.target_bytes, np.int32).astype(np.int64)


class EncodedExample(NamedTuple):
    rule_ids: Sequence[tuple[int, int]]
    """(relation id, operation id) for each rule. Each becomes one vector before the source."""
    source_ids: Sequence[int]
    target_ids: Sequence[int] = ()
    """Like the source, it ends in end-of-sequence. An input to decode has none."""
    aux_labels: AuxLabels | None = None

    def lengths(self, prefix_length: int = 0) -> tuple[int, int]:
        """The positions of the source with its prefix, and of the target.

        A model's tuned prefix, if its length is not 0, takes the place of the rules.
        """
        prefix_positions = prefix_length or len(self.rule_ids)
        return prefix_positions + len(self.source_ids), len(self.target_ids)
