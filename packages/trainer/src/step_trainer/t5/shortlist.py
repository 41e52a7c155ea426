"""Finding the few tokens that can come next, without reading the output layer's fp32 weights.

For a few positions that reading takes all the time, and in t5-small it is 43% of a pass's weights.
"""

import numpy as np

from step_datagen.graphs import LARGEST_WEIGHT, ONE, ZERO, Floats, int8_session

_LEAST_RESCORED = 256
_DEVIATIONS = 12
"""By how many standard deviations of its rounding error a token must trail to be left out."""


class ShortlistedLogits:
    """Estimates all logits in 8 bits, and computes those near the highest again in fp32."""

    def __init__(self, weights: Floats) -> None:
        """`weights` is [token, width], and is kept."""
        self._weights = weights
        # T5's states are large where its weights are small. Evened out, both round far better.
        self._spread = weights.std(axis=0).clip(1e-12)
        even = weights / self._spread
        self._session = int8_session("linear", outputs=(even.T, np.zeros(len(even), np.float32)))
        self._longest_row = float(np.sqrt(np.einsum("ij,ij->i", even, even).max()))
        self._weight_step = float(max(even.max(), -even.min())) / LARGEST_WEIGHT

    def __call__(self, hidden: Floats) -> Floats:
        """[position, token]. Each position's are shifted by a constant."""
        even = hidden * self._spread
        ranges = np.abs(even).max(axis=1, keepdims=True).clip(1e-12)
        states = np.rint(even * (ONE / ranges) + ZERO).astype(np.uint8)
        logits: Floats = self._session.run(None, {"states": states})[0]
        logits *= ranges

        # Rounding to steps of 1 has a variance of 1/12. A gap has the errors of two tokens.
        of_weights = np.linalg.norm(even, axis=1).max() * self._weight_step
        of_states = self._longest_row * ranges.max() / ONE
        deviation = np.sqrt(2 * (of_weights**2 + of_states**2) / 12)
        highest = logits.max(axis=1, keepdims=True)
        logits -= highest
        gaps = -logits.max(axis=0)
        # The runners-up cannot win, but they weigh in the winner's probability.
        least = min(_LEAST_RESCORED, len(gaps) - 1)
        widest = max(_DEVIATIONS * deviation, np.partition(gaps, least)[least])
        shortlist = np.flatnonzero(gaps <= widest)
        logits[:, shortlist] = hidden @ self._weights[shortlist].T - highest
        return logits
