"""The trained network in NumPy, whose matrix product is faster than thinc's."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from step_datagen.parsers.embedded.features import PARAGRAPH_EDGE

Floats = NDArray[np.float32]
Indices = NDArray[np.intp]

LAYERS = 3
FARTHEST = 24  # Longer arcs share the learnt bias of this distance.

# A long paragraph is read in overlapping windows, so that every batch is wide and short.
_WINDOW = 128
_OVERLAP = 16
_BATCH = 96


class Network:
    def __init__(self, weights: Mapping[str, NDArray[np.generic]]) -> None:
        self._weights = {name: array.astype(np.float32) for name, array in weights.items()}
        self._weights["table"] *= self._weights["table_scale"]
        self._lstms = [
            [_halve_sigmoid_gates(direction) for direction in self._weights[f"lstm{layer}"]]
            for layer in range(LAYERS)
        ]

    def embed(self, rows: Indices) -> Floats:
        """One vector for each line of feature rows."""
        table = self._weights["table"]
        vectors: Floats = table[rows[:, 0]]
        for column in rows.T[1:]:
            vectors += table[column]
        return vectors

    def encode(self, vectors: Floats, words: Indices, bounds: Sequence[int]) -> Floats:
        """Each word's state. `words` index `vectors`, and `bounds` cut them into paragraphs."""
        states = np.empty((len(words), self._weights["tag"].shape[0]), np.float32)
        windows = sorted(_windows(bounds), key=lambda window: window[0] - window[3])
        for first in range(0, len(windows), _BATCH):
            start, keep_from, keep_to, end = np.array(windows[first : first + _BATCH]).T
            lengths = end - start + 2
            # Time runs down and windows across, with a paragraph edge at either end.
            positions = start + np.arange(-1, lengths[0] - 1)[:, None]
            inside = (positions >= start) & (positions < end)
            hidden = vectors[np.where(inside, words.take(positions, mode="clip"), PARAGRAPH_EDGE)]
            running = (np.arange(lengths[0])[:, None] < lengths).sum(axis=1).tolist()
            for layer, directions in enumerate(self._lstms):
                output = _bilstm(hidden, running, directions)
                if layer:
                    output += hidden
                hidden = output
            keep = (positions >= keep_from) & (positions < keep_to)
            states[positions[keep]] = hidden[keep]
        return states

    def sentence_start_scores(self, states: Floats) -> Floats:
        return self._linear("start", states)[:, 0]

    def tag_scores(self, states: Floats) -> Floats:
        return self._linear("tag", states)

    def arc_scores(self, sentences: Floats) -> Floats:
        """Scores by sentence, dependent and head. The root is the word that heads itself."""
        dependents, heads = np.split(np.maximum(self._linear("arc", sentences), 0), 2, axis=2)
        scores: Floats = self._linear("query", dependents) @ heads.transpose(0, 2, 1)
        places = np.arange(sentences.shape[1])
        scores += self._weights["arc_distance"][_distances(places - places[:, None])]
        return scores

    def relation_scores(self, sentences: Floats, heads: Indices) -> Floats:
        """Scores by sentence, dependent and relation, given each word's head."""
        as_dependent, as_head = np.split(self._linear("pair", sentences), 2, axis=2)
        hidden = self._weights["pair_distance"][_distances(heads - np.arange(heads.shape[1]))]
        hidden += as_dependent
        hidden += as_head[np.arange(len(heads))[:, None], heads]
        return self._linear("relation", np.maximum(hidden, 0, out=hidden))

    def _linear(self, name: str, inputs: Floats) -> Floats:
        # Flat, or NumPy would make one small product for each sentence.
        outputs: Floats = inputs.reshape(-1, inputs.shape[-1]) @ self._weights[name]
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


def _halve_sigmoid_gates(weights: Floats) -> Floats:
    """sigmoid(x) is (tanh(x / 2) + 1) / 2, so one call of tanh then serves all four gates."""
    return weights * np.array([0.5, 0.5, 0.5, 1], np.float32)[:, None, None]


def _bilstm(inputs: Floats, running: Sequence[int], directions: Sequence[Floats]) -> Floats:
    """At each time only the first `running[time]` windows have a word.

    A direction's weights are by gate (input, forget, output, cell), then by source (the input,
    the previous output, a constant 1).
    """
    times, windows, width = inputs.shape
    size = directions[0].shape[2]
    outputs = np.zeros((times, windows, 2, size), np.float32)
    for backward, weights in enumerate(directions):
        sources = np.zeros((windows, width + size + 1), np.float32)
        sources[:, -1] = 1
        cells = np.zeros((windows, size), np.float32)
        for time in reversed(range(times)) if backward else range(times):
            count = running[time]
            sources[:count, :width] = inputs[time, :count]
            gates = sources[:count] @ weights
            np.tanh(gates, out=gates)
            sigmoids = gates[:3]
            sigmoids *= 0.5
            sigmoids += 0.5
            enter, forget, show, candidate = gates
            cell = cells[:count]
            cell *= forget
            candidate *= enter
            cell += candidate
            show *= np.tanh(cell, out=candidate)
            outputs[time, :count, backward] = sources[:count, width:-1] = show
    return outputs.reshape(times, windows, 2 * size)
