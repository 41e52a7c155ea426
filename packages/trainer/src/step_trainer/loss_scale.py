"""The factor by which fp16 training multiplies its loss, so that small gradients do not vanish."""

FIRST_SCALE = 1024.0

_LARGEST_SCALE = 2.0**20
_STEPS_BETWEEN_DOUBLINGS = 100


class Diverged(Exception):
    """A loss, a gradient or a weight is not finite."""


class LossScale:
    """It rises until the gradient overflows. Then it is halved, and that step is repeated."""

    def __init__(self, value: float = FIRST_SCALE) -> None:
        self.value = value

    def double_if_due(self, step: int) -> None:
        if step % _STEPS_BETWEEN_DOUBLINGS == 0:
            self.value = min(2 * self.value, _LARGEST_SCALE)

    def halve(self) -> None:
        if self.value <= 1:
            raise Diverged("the loss or its gradient overflows in fp16, even unscaled")
        self.value /= 2
