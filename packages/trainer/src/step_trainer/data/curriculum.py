"""How the batches of `pretrain --recipe fast` change in a run. See docs/reference/pretrain.md."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_ENCODER_ONLY_SHARE = 0.45
_MOST_ENCODER_ONLY_STEPS = 450
_ALL_RULES_FROM = 0.9
_WHOLE_VOCABULARY_FROM = 0.9
_COMMON_TOKENS = 600
_RANDOM_TOKENS = 600


class Curriculum(NamedTuple):
    steps: int
    with_aux_labels: bool
    """Whether the examples have them. Without them the encoder cannot be trained alone."""
    knows_rules: bool = False
    """Whether the model is a STEP model already, whose encoder needs no head start."""

    @property
    def encoder_only_steps(self) -> int:
        steps = min(int(_ENCODER_ONLY_SHARE * self.steps), _MOST_ENCODER_ONLY_STEPS)
        return steps if self.with_aux_labels and not self.knows_rules else 0

    def idle_rule_share(self, step: int) -> float:
        """The share to keep of the idle rules: those for relations that the sentence lacks."""
        return min(1.0, self._progress(step) / _ALL_RULES_FROM) ** 4

    def sampled_tokens(self, step: int, vocabulary_size: int) -> NDArray[np.int64] | None:
        """The tokens that the softmax has beside the batch's own, or None for all of them."""
        if self._progress(step) > _WHOLE_VOCABULARY_FROM:
            return None
        # SentencePiece numbers its pieces by frequency.
        common = np.arange(min(_COMMON_TOKENS, vocabulary_size))
        drawn = np.random.default_rng(step).integers(vocabulary_size, size=_RANDOM_TOKENS)
        return np.concatenate([common, drawn])

    def _progress(self, step: int) -> float:
        """From 0 to 1, over the steps that train the whole model."""
        return max(0, step - self.encoder_only_steps) / (self.steps - self.encoder_only_steps)
