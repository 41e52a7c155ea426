"""Sentences packed into rows of one length, so that every step has the same shape."""

from collections.abc import Sequence
from random import Random

import numpy as np
import torch
from numpy.typing import NDArray

from step_datagen.parsers.embedded.features import FEATURES, PARAGRAPH_EDGE, Features
from step_datagen.parsers.embedded.model import Lexicon, Spelling
from step_datagen.parsers.training.lexicon import relation_of
from step_datagen.parsers.treebank import Sentence, tag_of
from step_datagen.settings import LONGEST_TRAINED

# What a row holds for each word. HEAD is an offset, and 0 for the root.
SPELLING, TAG, HEAD, RELATION, START = range(5)
IGNORED = -100
_EDGE = np.array([[0, IGNORED, 0, IGNORED, IGNORED]])

_ROW_LENGTH, _LONGEST_DOCUMENT = LONGEST_TRAINED + 2, 20
_HIDDEN_BREAKS = 0.25
"""The share of paragraph breaks that are not shown, since much text has lost its own."""

Document = list[tuple[bool, NDArray[np.int64]]]
"""For each sentence: whether it starts a paragraph, and its words."""


def encode(sentences: Sequence[Sentence], lexicon: Lexicon) -> tuple[list[Document], torch.Tensor]:
    """The documents, and the table rows of each spelling that they use."""
    tags = {tag: number for number, tag in enumerate(lexicon.tags)}
    relations = {relation: number for number, relation in enumerate(lexicon.relations)}
    spellings: dict[Spelling, int] = {}

    def words_of(sentence: Sentence) -> NDArray[np.int64]:
        words = zip(sentence.columns, sentence.spaces, sentence.tree.heads, strict=True)
        return np.array(
            [
                (
                    spellings.setdefault((columns[1], space), len(spellings) + 1),
                    tags[tag_of(columns)],
                    head - number if head else 0,
                    relations[relation_of(columns)],
                    number == 1,
                )
                for number, (columns, space, head) in enumerate(words, 1)
            ]
        )

    documents: list[Document] = []
    for sentence in sentences:
        # Many treebanks mark no documents, and each epoch should still have rows of its own.
        if sentence.starts_document or not documents or len(documents[-1]) == _LONGEST_DOCUMENT:
            documents.append([])
        documents[-1].append((sentence.starts_paragraph, words_of(sentence)))
    features = Features(lexicon.pieces)
    table_rows = [(PARAGRAPH_EDGE,) * FEATURES, *(features.rows(*each) for each in spellings)]
    return documents, torch.tensor(table_rows)


def pack(documents: Sequence[Document], random: Random) -> torch.Tensor:
    """Shuffled rows of whole sentences, with a paragraph edge at each end and at each break."""
    rows, row, used = [], [_EDGE], 1
    for document in random.sample(documents, len(documents)):
        for number, (starts_paragraph, words) in enumerate(document):
            if len(words) > LONGEST_TRAINED:
                continue
            shown = number == 0 or (starts_paragraph and random.random() >= _HIDDEN_BREAKS)
            edges = int(shown and used > 1)
            if used + edges + len(words) >= _ROW_LENGTH:
                rows.append(np.concatenate(row + [_EDGE] * (_ROW_LENGTH - used)))
                row, used, edges = [_EDGE], 1, 0
            row += [_EDGE] * edges + [words]
            used += edges + len(words)
    rows.append(np.concatenate(row + [_EDGE] * (_ROW_LENGTH - used)))
    random.shuffle(rows)
    return torch.from_numpy(np.stack(rows))
