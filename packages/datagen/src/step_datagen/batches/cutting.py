"""Cutting examples by their lengths into batches that fit: for training, scoring and decoding."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

from step_datagen.formats.examples import EncodedExample

Item = TypeVar("Item")


class Shape(NamedTuple):
    """What the cost of a micro-batch depends on. A source includes its prefix."""

    examples: int = 0
    source_tokens: int = 0
    target_tokens: int = 0
    longest_source: int = 0
    longest_target: int = 0
    real_pairs: int = 0
    longest: int = 0
    """Of source and target together."""

    def plus(self, source: int, target: int) -> "Shape":
        return Shape(
            self.examples + 1,
            self.source_tokens + source,
            self.target_tokens + target,
            max(self.longest_source, source),
            max(self.longest_target, target),
            self.real_pairs + attention_pairs(source, target),
            max(self.longest, source + target),
        )

    @property
    def padded_pairs(self) -> int:
        return (
            self.examples * attention_pairs(self.longest_source, self.longest_target)
            - self.real_pairs
        )


def split_to_fit(
    items: Iterable[Item], lengths: Callable[[Item], tuple[int, int]], fits: Callable[[Shape], bool]
) -> Iterator[tuple[list[Item], Shape]]:
    """Cut `items`, in their order, into the longest runs that fit. A run has at least one item.

    `lengths` gives an item's source and target positions. Sort by them first, to spare padding.
    """
    run: list[Item] = []
    shape = Shape()
    for item in items:
        if run and not fits(shape.plus(*lengths(item))):
            yield run, shape
            run, shape = [], Shape()
        run.append(item)
        shape = shape.plus(*lengths(item))
    if run:
        yield run, shape


def attention_pairs(source: int, target: int) -> int:
    """Query-key pairs in one head of the encoder's, the decoder's and the cross attention."""
    return source * source + target * (target + source)


def example_of_lengths(source: int, target: int) -> EncodedExample:
    """A stand-in that costs as much memory as any example of these lengths."""
    return EncodedExample((), [0] * source, [0] * target)
