"""The BiLSTM and the layers that read it, with ONNX Runtime's matrix multiplications in 8 bits.

Every scale is fixed, since an LSTM's outputs lie between -1 and 1. So a word's state never depends
on the other windows of its batch, as it would under dynamic quantization.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from step_datagen.graphs.sessions import ONE, ZERO, Floats, int8_session

Bytes = NDArray[np.uint8]
"""Values from -1 to 1."""

_GATES = "enter", "forget", "show", "candidate"


class Int8Encoder:
    """After the first, a layer reads the mean of the outputs below it, not their sum."""

    def __init__(
        self,
        layers: Sequence[Floats],
        linears: Mapping[str, tuple[Floats, Floats]],
        input_range: Floats,
    ) -> None:
        """`input_range` is how far from 0 each element of a word's vector may lie."""
        self._range, self._size = input_range, layers[0].shape[-1]
        ranges = [input_range, *(np.full(2 * self._size, n) for n in range(1, len(layers)))]
        self._steps = [
            [_lstm_step(weights, of_input) for weights in directions]
            for directions, of_input in zip(layers, ranges, strict=True)
        ]
        self._linears = {
            name: int8_session("linear", outputs=(len(layers) * weights, bias))
            for name, (weights, bias) in linears.items()
        }

    def prepare(self, vectors: Floats) -> Bytes:
        """Words' vectors as `read` takes them."""
        scaled: Floats = ZERO + ONE * (vectors / self._range).clip(-1, 1)
        return scaled.round().astype(np.uint8)

    def read(self, inputs: Bytes, running: Sequence[int], keep: NDArray[np.bool]) -> Bytes:
        """The states at the places to `keep`, from inputs by time and window.

        At each time only the first `running[time]` windows have a word.
        """
        ends = np.cumsum(running).tolist()
        times = [slice(end - count, end) for end, count in zip(ends, running, strict=True)]
        has_word = np.arange(inputs.shape[1]) < np.array(running)[:, None]
        inputs, total = inputs[has_word], np.zeros((ends[-1], 2 * self._size), np.uint16)
        for layers, (forward, backward) in enumerate(self._steps, 1):
            ahead = self._run(forward, inputs, times)
            back = self._run(backward, inputs, times[::-1])
            inputs = np.empty(total.shape, np.uint8)
            # A time at once, which stays in the processor's cache.
            for words, left, right in zip(times, ahead, reversed(back), strict=True):
                sums = total[words]
                sums += np.concatenate([left, right], axis=1)
                inputs[words] = (sums + layers // 2) // layers
        return inputs[keep[has_word]]

    def linear(self, name: str, states: Bytes) -> Floats:
        outputs: Floats = self._linears[name].run(None, {"states": states})[0]
        return outputs

    def _run(self, step: Any, inputs: Bytes, times: Sequence[slice]) -> list[Bytes]:
        """One direction's outputs at each of these times."""
        hidden, cells = np.empty((0, self._size), np.uint8), np.empty((0, self._size), np.float32)
        outputs = []
        for words in times:
            count = words.stop - words.start
            if count > len(hidden):  # Backwards, shorter windows join in.
                shape = count - len(hidden), self._size
                hidden = np.concatenate([hidden, np.full(shape, ZERO, np.uint8)])
                cells = np.concatenate([cells, np.zeros(shape, np.float32)])
            given = {"inputs": inputs[words], "hidden": hidden[:count], "cells": cells[:count]}
            hidden, cells = step.run(None, given)
            outputs.append(hidden)
        return outputs


def _lstm_step(weights: Floats, input_range: NDArray[Any]) -> Any:
    """From weights by gate (input, forget, output, cell) and source (input, output, constant)."""
    ranges = np.concatenate([input_range, np.ones(weights.shape[-1])])[:, None]
    gates = ((gate[:-1] * ranges, gate[-1]) for gate in weights)
    return int8_session("lstm_step", **dict(zip(_GATES, gates, strict=True)))
