"""The readers of pairs, which are public names of this package too."""

from step_datagen import PairFormat, read_pairs

__all__ = ["PairFormat", "read_pairs"]
