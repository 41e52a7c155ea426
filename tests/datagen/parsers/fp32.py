"""The BiLSTM in NumPy and fp32, to measure what 8 bits lose."""

import numpy as np


class Fp32Encoder:
    """As `Int8Encoder`."""

    def __init__(self, layers, linears, input_range):
        self._layers = [list(map(_halve_sigmoid_gates, directions)) for directions in layers]
        self._linears = linears

    def prepare(self, vectors):
        return vectors

    def read(self, hidden, running, keep):
        for layer, directions in enumerate(self._layers):
            output = _bilstm(hidden, running, directions)
            if layer:
                output += hidden
            hidden = output
        return hidden[keep]

    def linear(self, name, states):
        weights, bias = self._linears[name]
        return states @ weights + bias


def _halve_sigmoid_gates(weights):
    """sigmoid(x) is (tanh(x / 2) + 1) / 2, so one call of tanh then serves all four gates."""
    return weights * np.array([0.5, 0.5, 0.5, 1], np.float32)[:, None, None]


def _bilstm(inputs, running, directions):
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
