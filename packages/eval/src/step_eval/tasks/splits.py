"""A task's examples, and the draws from them, which are the same for every model."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import msgspec

from step_datagen import StepError
from step_eval.tasks.protocol import Protocol


class Example(NamedTuple):
    """A source with its right answer."""

    source: str
    target: str
    case: str = ""
    """SLOG's generalization case."""


@dataclass(frozen=True)
class Splits:
    """A task's examples. Without `test`, a draw is tested on those that it does not train on."""

    train: Sequence[Example]
    test: Sequence[Example] = ()
    dev: Sequence[Example] = ()

    @property
    def test_pool(self) -> Sequence[Example]:
        return self.test or self.train

    @cached_property
    def fingerprint(self) -> str:
        data = msgspec.json.encode([self.train, self.test, self.dev])
        return hashlib.sha256(data).hexdigest()[:16]


class Draw(msgspec.Struct, frozen=True):
    """Positions in `Splits.train`, `Splits.test_pool` and `Splits.dev`."""

    train: list[int]
    test: list[int]
    dev: list[int]


class Duplicates(msgspec.Struct, frozen=True):
    """Test examples whose source, or whose source and target, are also among those trained on."""

    sources: int
    pairs: int


def require_enough(splits: Splits, protocol: Protocol, task: str) -> None:
    if not splits.train:
        raise StepError(f"{task} has no training examples")
    if not splits.test and protocol.shots is None:
        raise StepError(
            f"{task} has no test set, and without shots a draw would train on every example. "
            "Give --shots, or a test set."
        )
    most = len(splits.train) - (not splits.test)
    if (protocol.shots or 0) > most:
        raise StepError(
            f"{task} has {len(splits.train)} examples, too few to train on {protocol.shots}"
            f"{'' if splits.test else ' and test on the rest'}. Lower --shots, or add examples."
        )


def draw_from(splits: Splits, protocol: Protocol, seed: int) -> Draw:
    order = _shuffled(range(len(splits.train)), f"train {seed}")
    train = order[: protocol.shots]
    candidates = range(len(splits.test)) if splits.test else order[len(train) :]
    return Draw(
        sorted(train),
        _sample(splits.test_pool, candidates, protocol),
        _sample(splits.dev, range(len(splits.dev)), protocol),
    )


def count_duplicates(train: Sequence[Example], test: Sequence[Example]) -> Duplicates:
    sources, pairs = {example.source for example in train}, {example[:2] for example in train}
    return Duplicates(
        sum(example.source in sources for example in test),
        sum(example[:2] in pairs for example in test),
    )


def _sample(examples: Sequence[Example], positions: Sequence[int], protocol: Protocol) -> list[int]:
    """At most `test_size` positions, spread evenly over the cases."""
    seen: Counter[str] = Counter()
    turn = {}
    for position in _shuffled(positions, f"test {protocol.seed}"):
        turn[position] = seen[examples[position].case]
        seen[examples[position].case] += 1
    return sorted(sorted(turn, key=turn.__getitem__)[: protocol.test_size])


def _shuffled(positions: Sequence[int], salt: str) -> list[int]:
    # `random.shuffle` promises no fixed order across Python versions; a hash does.
    return sorted(positions, key=lambda at: hashlib.sha256(f"{salt} {at}".encode()).digest())
