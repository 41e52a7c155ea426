"""The trained network: word vectors, a BiLSTM over them, and the scorers."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from step_datagen.graphs.sessions import Floats
from step_datagen.parsers.embedded.features import PARAGRAPH_EDGE
from step_datagen.parsers.embedded.int8 import Bytes, Int8Encoder

Indices = NDArray[np.intp]
States = Bytes
"""What the BiLSTM makes of words."""

LAYERS = 3
FARTHEST = 24  # Longer arcs share the learnt bias of this distance.

# A long paragraph is read in overlapping windows, so that every batch is wide and short.
_WINDOW, _OVERLAP, _BATCH = 256, 16, 256
_RANGE_MARGIN = 1.1
_READING_STATES = ("start", "tag", "arc", "pair")


class Network:
    def __init__(self, weights: Mapping[str, NDArray[np.generic]], usual_rows: Indices) -> None:
        """`usual_rows` are some words' features, which set the range of 8 bits."""
        self._weights = {name: array.astype(np.float32) for name, array in weights.items()}
        self._weights["table"] *= self._weights["table_scale"]
        layers = [self._weights[f"lstm{layer}"] for layer in range(LAYERS)]
        linears = {n: (self._weights[n], self._weights[f"{n}_bias"]) for n in _READING_STATES}
        largest = np.abs(self.embed(usual_rows)).max(axis=0).clip(1e-6)
        self._encoder = Int8Encoder(layers, linears, _RANGE_MARGIN * largest)

    def embed(self, rows: Indices) -> Floats:
        """One vector for each line of feature rows."""
        table = self._weights["table"]
        vectors: Floats = table[rows[:, 0]]
        for column in rows.T[1:]:
            vectors += table[column]
        return vectors

    def encode(self, vectors: Floats, words: Indices, bounds: Sequence[int]) -> States:
        """Each word's state. `words` index `vectors`, and `bounds` cut them into paragraphs."""
        inputs = self._encoder.prepare(vectors)
        states = np.empty((len(words), self._weights["tag"].shape[0]), inputs.dtype)
        windows = sorted(_windows(bounds), key=lambda window: window[0] - window[3])
        for first in range(0, len(windows), _BATCH):
            start, keep_from, keep_to, end = np.array(windows[first : first + _BATCH]).T
            lengths = end - start + 2
            # Time runs down and windows across, with a paragraph edge at either end.
            positions = start + np.arange(-1, lengths[0] - 1)[:, None]
            inside = (positions >= start) & (positions < end)
            hidden = inputs[np.where(inside, words.take(positions, mode="clip"), PARAGRAPH_EDGE)]
            running = (np.arange(lengths[0])[:, None] < lengths).sum(axis=1).tolist()
            keep = (positions >= keep_from) & (positions < keep_to)
            states[positions[keep]] = self._encoder.read(hidden, running, keep)
        return states

    def sentence_start_scores(self, states: States) -> Floats:
        return self._linear("start", states)[:, 0]

    def tag_scores(self, states: States) -> Floats:
        return self._linear("tag", states)

    def arc_scores(self, sentences: States) -> Floats:
        """Scores by sentence, dependent and head. The root is the word that heads itself."""
        dependents, heads = np.split(np.maximum(self._linear("arc", sentences), 0), 2, axis=2)
        scores: Floats = self._linear("query", dependents) @ heads.transpose(0, 2, 1)
        places = np.arange(sentences.shape[1])
        scores += self._weights["arc_distance"][_distances(places - places[:, None])]
        return scores

    def relation_scores(self, sentences: States, heads: Indices) -> Floats:
        """Scores by sentence, dependent and relation, given each word's head."""
        as_dependent, as_head = np.split(self._linear("pair", sentences), 2, axis=2)
        hidden = self._weights["pair_distance"][_distances(heads - np.arange(heads.shape[1]))]
        hidden += as_dependent
        hidden += as_head[np.arange(len(heads))[:, None], heads]
        return self._linear("relation", np.maximum(hidden, 0, out=hidden))

    def _linear(self, name: str, inputs: NDArray[Any]) -> Floats:
        # Flat, or NumPy would make one small product for each sentence.
        rows = inputs.reshape(-1, inputs.shape[-1])
        if name in _READING_STATES:
            outputs = self._encoder.linear(name, rows)
        else:
            outputs = rows @ self._weights[name]
            outputs += self._weights[f"{name}_bias"]
        return outputs.reshape(*inputs.shape[:-1], outputs.shape[1])


def _distances(offsets: Indices) -> Indices:
    distances: Indices = offsets.clip(-FARTHEST, FARTHEST) + FARTHEST
    return distances


def _windows(bounds: Sequence[int]) -> Iterator[tuple[int, int, int, int]]:
    """Where a window starts, where the words that it answers for start and end, and its end."""
    for start, end in pairwise(bounds):
        count = max(1, -(-(end - start - 2 * _OVERLAP) // (_WINDOW - 2 * _OVERLAP)))
        cuts = [start + (end - start) * part // count for part in range(count + 1)]
        for left, right in pairwise(cuts):
            yield max(start, left - _OVERLAP), left, right, min(end, right + _OVERLAP)
