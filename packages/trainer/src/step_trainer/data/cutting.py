"""Cutting examples by their lengths into batches that fit: for training, scoring and decoding."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from operator import add
from typing import NamedTuple, TypeVar

from step_trainer.data.examples import EncodedExample

Item = TypeVar("Item")

_GROWTH = 4


class Shape(NamedTuple):
    """What the cost of a micro-batch depends on. A source includes its prefix."""

    examples: int = 0
    source_tokens: int = 0
    target_tokens: int = 0
    longest_source: int = 0
    longest_target: int = 0
    real_pairs: int = 0
    """The query-key pairs of attention, without those of padding."""
    longest: int = 0
    """Of source and target together."""

    @classmethod
    def of(cls, lengths: Sequence[tuple[int, int]]) -> "Shape":
        """Of examples with these source and target lengths."""
        sources, targets = zip(*lengths, strict=True)
        return cls(
            len(lengths),
            sum(sources),
            sum(targets),
            max(sources),
            max(targets),
            sum(map(attention_pairs, sources, targets)),
            max(map(add, sources, targets)),
        )

    @property
    def padded_pairs(self) -> int:
        """The query-key pairs that attention spends on padding."""
        all_pairs = self.examples * attention_pairs(self.longest_source, self.longest_target)
        return all_pairs - self.real_pairs


def split_to_fit(
    items: Iterable[Item], lengths: Callable[[Item], tuple[int, int]], fits: Callable[[Shape], bool]
) -> Iterator[tuple[list[Item], Shape]]:
    """Cut `items`, in their order, into the longest runs that fit. A run has at least one item.

    `lengths` gives an item's source and target positions. Sort by them first, to spare padding.
    Items are read as they are needed, so they may be a long stream.
    """
    unread = iter(items)
    waiting: list[Item] = []
    sizes: list[tuple[int, int]] = []

    def is_too_many(count: int) -> bool:
        return not fits(Shape.of(sizes[:count]))

    # Asking `fits` for each item is slow, so a run is grown until it is too long, and bisected.
    while True:
        is_full = bool(waiting) and is_too_many(len(waiting))
        more = [] if is_full else list(islice(unread, 1 + _GROWTH * len(waiting)))
        if more:
            waiting += more
            sizes += map(lengths, more)
            continue
        if not waiting:
            return
        count = len(waiting)
        if is_full:
            count = 1 + bisect_left(range(2, count), True, key=is_too_many)
        yield waiting[:count], Shape.of(sizes[:count])
        del waiting[:count], sizes[:count]


def attention_pairs(source: int, target: int) -> int:
    """Query-key pairs in one head of the encoder's, the decoder's and the cross attention."""
    return source * source + target * (target + source)


def example_of_lengths(source: int, target: int) -> EncodedExample:
    """A stand-in that costs as much memory as any example of these lengths."""
    return EncodedExample((), [0] * source, [0] * target)


def rounded_shape(shape: Shape) -> Shape:
    """The shape with the fillers that bring it to `rounded_sizes`."""
    examples, source_tokens, longest_source = rounded_sizes(
        shape.examples, shape.source_tokens, shape.longest_source
    )
    _, target_tokens, longest_target = rounded_sizes(
        shape.examples, shape.target_tokens, shape.longest_target
    )
    return shape._replace(
        examples=examples,
        source_tokens=source_tokens,
        target_tokens=target_tokens,
        longest_source=longest_source,
        longest_target=longest_target,
    )


def rounded_sizes(sequences: int, tokens: int, longest: int) -> tuple[int, int, int]:
    """One of the few sizes that `--compile` and AMX run, with a filler sequence and token."""
    return _round_up(sequences + 1, 2), _round_up(tokens + 1, 64), _round_up(longest, 16)


def _round_up(size: int, least_step: int) -> int:
    """There are four sizes for each doubling, so at most a fifth of a large one is filler."""
    step = max(least_step, 1 << max(0, size.bit_length() - 3))
    return -(-size // step) * step
