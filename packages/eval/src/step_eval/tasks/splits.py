"""A task's examples, and the draws from them, which are the same for every model."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import NamedTuple

import msgspec

from step_datagen import Pair, StepError
from step_eval.tasks.protocol import Protocol


class Example(NamedTuple):
    """A source with its right answer."""

    source: str
    target: str
    case: str = ""
    """SLOG's generalization case."""
    place: str = ""
    """Its file and line."""


class Draw(msgspec.Struct, frozen=True):
    """Positions in `Splits.train`, `Splits.test_pool` and `Splits.dev`."""

    train: list[int]
    test: list[int]
    dev: list[int]


@dataclass(frozen=True)
class Splits:
    """A task's examples. Without `test`, a draw is tested on those that it does not train on."""

    train: Sequence[Example]
    test: Sequence[Example] = ()
    dev: Sequence[Example] = ()
    _: KW_ONLY
    keeps_copies: bool = False
    """Whether each row is tested on its own, as in the paper's benchmarks. Otherwise the rows
    that share a source are one test example, whose references are their targets."""

    @property
    def test_pool(self) -> Sequence[Example]:
        return self.test or self.train

    @cached_property
    def fingerprint(self) -> str:
        parts = [[example[:3] for example in part] for part in (self.train, self.test, self.dev)]
        return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:16]

    def examples(self, draw: Draw) -> tuple[list[Example], list[Example], list[Example]]:
        """The training, test and dev examples of a draw."""
        return (
            [self.train[position] for position in draw.train],
            [self.test_pool[position] for position in draw.test],
            [self.dev[position] for position in draw.dev],
        )

    def references(self, rows: Sequence[Example], positions: Sequence[int]) -> list[list[str]]:
        """The right answers of the examples at these positions of a split."""
        if self.keeps_copies:
            return [[rows[position].target] for position in positions]
        targets: dict[str, dict[str, None]] = {}
        for row in rows:
            targets.setdefault(row.source, {})[row.target] = None
        return [list(targets[rows[position].source]) for position in positions]


class Duplicates(msgspec.Struct, frozen=True):
    """How far a run's examples overlap, whatever their case and spacing."""

    sources: int
    """Test examples whose source was trained on."""
    pairs: int
    """Those of them whose target was too."""
    test_in_dev: int = 0
    dev_in_train: int = 0


def examples_of(pairs: Iterable[Pair]) -> list[Example]:
    """An example for each reference."""
    return [Example(p.source, target, place=p.place) for p in pairs for target in p.references]


def require_enough(splits: Splits, protocol: Protocol, task: str) -> None:
    if not splits.train:
        raise StepError(f"{task} has no training examples")
    if protocol.folds and splits.test:
        raise StepError(f"{task} has a test set, and --folds is for a task without one.")
    if not (splits.test or protocol.shots or protocol.folds):
        raise StepError(
            f"{task} has no test set, and without shots a draw would train on every example. "
            "Give --folds, --shots, or a test set."
        )
    most = len(splits.train)
    rest = ""
    if protocol.folds:
        if (sources := len(_copies(splits.train))) < protocol.folds:
            raise StepError(f"{task} has {sources} sources, too few for {protocol.folds} folds.")
        draws = (_folds(splits.train, protocol, draw) for draw in range(protocol.draws))
        most -= max(len(fold) for folds in draws for fold in folds)
        rest = f" in each of {protocol.folds} folds"
    elif not splits.test:
        most -= 1
        rest = " and test on the rest"
    if (protocol.shots or 0) > most:
        raise StepError(
            f"{task} has {len(splits.train)} examples, too few to train on {protocol.shots}{rest}. "
            "Lower --shots, or add examples."
        )


def draw_from(splits: Splits, protocol: Protocol, seed: int) -> Draw:
    order = _shuffled(range(len(splits.train)), f"train {seed}")
    train = order[: protocol.shots]
    candidates = range(len(splits.test)) if splits.test else order[len(train) :]
    return _draw(splits, protocol, train, candidates)


def draw_fold(splits: Splits, protocol: Protocol, draw: int, fold: int) -> Draw:
    """One fold to test on, and the rest to train on. Each draw deals the folds anew."""
    tested = _folds(splits.train, protocol, draw)[fold]
    rest = sorted(set(range(len(splits.train))) - set(tested))
    train = _shuffled(rest, f"train {protocol.seed_of_fold(draw, fold)}")[: protocol.shots]
    return _draw(splits, protocol, train, tested)


def without_copies(splits: Splits, draw: Draw) -> Draw:
    """The draw with each test and dev source once. A split of one file tests none it trains on."""
    if splits.keeps_copies:
        return draw
    test = draw.test
    if not splits.test:
        trained = {_spelling(splits.train[position].source) for position in draw.train}
        test = [row for row in test if _spelling(splits.train[row].source) not in trained]
        if not test:
            raise StepError("Every source that is left to test on is trained on. Lower --shots.")
    return Draw(draw.train, _first_rows(splits.test_pool, test), _first_rows(splits.dev, draw.dev))


def count_duplicates(
    train: Sequence[Example], test: Sequence[Example], dev: Sequence[Example] = ()
) -> Duplicates:
    trained, tested, chosen_on = (
        [(_spelling(example.source), _spelling(example.target)) for example in split]
        for split in (train, test, dev)
    )
    trained_pairs = set(trained)
    trained_sources = {source for source, _ in trained}
    dev_sources = {source for source, _ in chosen_on}
    return Duplicates(
        sources=sum(source in trained_sources for source, _ in tested),
        pairs=sum(pair in trained_pairs for pair in tested),
        test_in_dev=sum(source in dev_sources for source, _ in tested),
        dev_in_train=sum(source in trained_sources for source, _ in chosen_on),
    )


def _draw(splits: Splits, protocol: Protocol, train: list[int], testable: Sequence[int]) -> Draw:
    test = _sample(splits.test_pool, testable, protocol)
    dev = _sample(splits.dev, range(len(splits.dev)), protocol)
    return without_copies(splits, Draw(sorted(train), test, dev))


def _folds(rows: Sequence[Example], protocol: Protocol, draw: int) -> list[list[int]]:
    """The positions in each fold. The copies of a source go into one."""
    copies = _copies(rows)
    count = protocol.folds or 1
    order = _shuffled(range(len(copies)), f"folds {protocol.seed_of(draw)}")
    return [[at for group in order[fold::count] for at in copies[group]] for fold in range(count)]


def _copies(rows: Sequence[Example]) -> list[list[int]]:
    positions: dict[str, list[int]] = {}
    for position, row in enumerate(rows):
        positions.setdefault(_spelling(row.source), []).append(position)
    return list(positions.values())


def _spelling(text: str) -> str:
    """What the copies of a text share."""
    return " ".join(text.casefold().split())


def _first_rows(rows: Sequence[Example], positions: Iterable[int]) -> list[int]:
    first = {row.source: position for position, row in reversed([*enumerate(rows)])}
    return list(dict.fromkeys(first[rows[position].source] for position in positions))


def _sample(examples: Sequence[Example], positions: Sequence[int], protocol: Protocol) -> list[int]:
    """At most `test_size` positions, spread evenly over the cases."""
    seen: Counter[str] = Counter()
    turn = {}
    for position in _shuffled(positions, f"test {protocol.seed}"):
        turn[position] = seen[examples[position].case]
        seen[examples[position].case] += 1
    case_by_case = sorted(turn, key=turn.__getitem__)
    return sorted(case_by_case[: protocol.test_size])


def _shuffled(positions: Sequence[int], salt: str) -> list[int]:
    # `random.shuffle` promises no fixed order across Python versions; a hash does.
    return sorted(positions, key=lambda at: hashlib.sha256(f"{salt} {at}".encode()).digest())
