"""What a report opens with: who is best on what, by how much, and how surely."""

from collections.abc import Iterator, Sequence

from step_eval.report.comparison import best_first, on_shared_runs
from step_eval.report.results import Result, Results
from step_eval.report.score_tables import baseline_among, score_name
from step_eval.report.section import PValue
from step_eval.report.table_formats import cell_parts
from step_eval.runs.search import SEARCH

_SURE = 0.05


def verdicts(by_task: Results, baseline: str | None = None) -> Iterator[str]:
    """A short paragraph for each task."""
    for task, results in by_task.items():
        if task != SEARCH.name:
            sentences = [*_comparison(results), *_mended_and_broken(results, baseline)]
            yield " ".join([*sentences, *_overlap(results)])


def _comparison(results: Sequence[Result]) -> Iterator[str]:
    best, *others = best_first(results)
    if not others:
        yield f"{_opening(best)} scores {_headline_with_interval(best)}."
        if best.unfinished:
            yield f"That is over {best.unfinished}."
        yield "There is no other model to compare it with."
        return
    shared_best, shared_second = on_shared_runs(best, others[0])
    yield from _lead(shared_best, shared_second)
    if not best.paired_with(others[0]):
        return
    if shared_best.unfinished or shared_best is not best:
        shared = shared_best.runs_out_of(max(best.runs_asked_for, others[0].runs_asked_for))
        yield f"They are compared on the {shared} that both have finished."


def _lead(best: Result, second: Result) -> Iterator[str]:
    score = best.first.headline
    ours = _headline_with_interval(best)
    if best.rank == second.rank:
        yield f"{_opening(best)} and {second.label} tie at {ours}."
        return
    theirs, _, _ = cell_parts(second.summary(score))
    yield f"{_opening(best)} is best with {ours}, against {theirs} for {second.label}."
    if second.first.headline != score or not (pairs := best.paired_with(second)):
        yield "They share no draw, so the difference is not tested."
        return
    difference, p = best.against(second, score)
    lead, _, interval = cell_parts(difference)
    samples = []
    if p is not None and best.covers_examples(score) and second.covers_examples(score):
        examples = {example for record, _ in pairs for example in record.positions.test}
        samples.append(f"{len(examples):,} test examples")
    if best.first.trained or not samples:
        samples.append(_counted(len(pairs), best.kind_of_run))
    over = " and ".join(samples)
    if p is None:
        yield f"The difference is {lead} over {over}, which is too little to test it."
        return
    yield f"Over {over} the difference is {lead}, with a 95% interval of {interval}."
    yield _how_sure(p)
    if best.first.trained and len(pairs) == 1:
        yield f"One {best.kind_of_run} does not show how far other seeds differ."


def _opening(result: Result) -> str:
    score = result.first.headline
    name = "exact match" if score == "accuracy" else score_name(result, score)
    return f"{result.first.title}, by {name}: {result.label}"


def _headline_with_interval(result: Result) -> str:
    value, _, interval = cell_parts(result.summary(result.first.headline))
    return f"{value} (95% interval {interval})" if interval else value


def _how_sure(p: float) -> str:
    shown, _, _ = cell_parts(PValue(p))
    verdict = "That is unlikely to be chance" if p < _SURE else "That could be chance"
    return f"{verdict} (p {shown})." if shown.startswith("<") else f"{verdict} (p = {shown})."


def _mended_and_broken(results: Sequence[Result], baseline: str | None) -> Iterator[str]:
    """For saved models. It needs no text, so an exported record gives the same."""
    if (old := baseline_among(results, baseline)) is None or old.first.trained:
        return
    for new in results:
        if new is not old and old.paired_with(new):
            flags = zip(old.first.epochs[-1].correct, new.first.epochs[-1].correct, strict=True)
            outcomes = list(flags)
            mended = outcomes.count(("0", "1"))
            broken = outcomes.count(("1", "0"))
            yield (
                f"Against {old.label}, {new.label} mends {mended:,} and breaks {broken:,} of "
                f"{_counted(len(outcomes), 'example')}."
            )


def _overlap(results: Sequence[Result]) -> Iterator[str]:
    if overlap := next((result.overlap for result in results if result.overlap), None):
        yield f"The examples overlap, so new ones may score worse: {overlap}."


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
