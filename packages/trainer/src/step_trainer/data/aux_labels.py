"""The labels of the fast recipe's auxiliary losses, made for many examples at once."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from step_datagen import Tokens
from step_trainer.data.examples import SOURCE_LABELS, AuxLabels, EncodedExample

Numbers = NDArray[np.int64]

NO_RULE = -1


class Words(NamedTuple):
    """The words of several trees, end to end. All but `counts` have an entry for each word."""

    counts: Numbers
    heads: Numbers
    """Counted from 1 within the tree, and 0 for the root."""
    relation_ids: Numbers
    rules: Numbers
    """The place in the prefix of the word's rule, counted from 0, or `NO_RULE`."""
    operation_ids: Numbers
    """One past the last, for a word without a rule."""


def aux_labels(
    words: Words, rule_counts: Numbers, source: Tokens, target: Tokens
) -> list[AuxLabels]:
    """Each example's labels. A word without a rule or a head is led to end-of-sequence."""
    end_items = rule_counts + words.counts + 1
    rules_before, end_item = np.repeat([rule_counts, end_items], words.counts, axis=1)
    items = rules_before + _places(words.counts) + 1
    of_words = np.column_stack(
        [
            items,
            np.where(words.rules == NO_RULE, end_item, words.rules + 1),
            np.where(words.heads == 0, end_item, rules_before + words.heads),
            words.relation_ids + 1,
            words.operation_ids + 1,
        ]
    )

    # A source has its rules, then its tokens, and then end-of-sequence.
    lengths = rule_counts + source.lengths + 1
    ends = lengths.cumsum()
    of_sources = np.zeros((ends[-1], SOURCE_LABELS), np.int64)
    of_sources[:, 0] = _places(lengths) + 1
    first_tokens = np.repeat(ends - 1 - source.lengths, source.lengths)
    of_sources[first_tokens + _places(source.lengths)] = of_words[source.words]
    of_sources[ends - 1, 0] = end_items

    of_tokens = np.where(target.words < 0, 0, items[target.words])
    of_targets = np.insert(of_tokens, target.lengths.cumsum(), end_items)
    return list(map(AuxLabels, _cut(of_sources, lengths), _cut(of_targets, target.lengths + 1)))


def joined_labels(examples: Sequence[EncodedExample]) -> AuxLabels:
    """The labels of these examples, end to end."""
    labels = [example.aux_labels for example in examples if example.aux_labels]
    source = b"".join([each.source_bytes for each in labels])
    target = b"".join([each.target_bytes for each in labels])
    return AuxLabels(source, target)


def _places(lengths: Numbers) -> Numbers:
    """0, 1, 2 and so on within each of the rows that have these lengths."""
    places: Numbers = np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
    return places


def _cut(labels: NDArray[np.integer], lengths: Numbers) -> list[bytes]:
    labels = labels.astype(np.int32)
    data = labels.tobytes()
    ends = lengths.cumsum() * labels[0].nbytes
    return [data[start:end] for start, end in pairwise([0, *ends.tolist()])]
