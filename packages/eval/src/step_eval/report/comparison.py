"""Which of a task's models is ahead."""

from collections.abc import Sequence
from functools import cmp_to_key

from step_eval.report.results import Result


def best_first(results: Sequence[Result]) -> list[Result]:
    """Any two are compared on the runs that both have finished."""
    return sorted(results, key=cmp_to_key(_difference_in_rank))


def on_shared_runs(one: Result, other: Result) -> tuple[Result, Result]:
    """Both without the draws and folds that only one has. Two that share none stay whole."""
    pairs = one.paired_with(other)
    if not pairs or len(pairs) == len(one.records) == len(other.records):
        return one, other
    ours, theirs = map(list, zip(*pairs, strict=True))
    return Result(one.label, ours), Result(other.label, theirs)


def _difference_in_rank(one: Result, other: Result) -> int:
    one, other = on_shared_runs(one, other)
    return (one.rank > other.rank) - (one.rank < other.rank)
