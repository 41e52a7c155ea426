"""What `step-eval run` prints when its runs are finished."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from step_eval.report.benchmarks import benchmark_sections
from step_eval.report.errors import AnswerPairs, Changes, changes_against
from step_eval.report.results import results_by_task
from step_eval.report.section import tables_in
from step_eval.report.summary import verdicts
from step_eval.report.table_formats import to_markdown
from step_eval.runs.records import Record, runs_of_task
from step_eval.runs.shipping import shipping_advice

_MOST_EXAMPLES = 3
_LONGEST_TEXT = 300


def closing_paragraphs(asked: Sequence[tuple[Path, Record]]) -> Iterator[str]:
    """The tables and verdicts of the `asked` runs, and of those that lie beside them."""
    runs = dict(asked)
    for task_folder, curve in {folder.parent.parent: r.curve for folder, r in asked}.items():
        runs.update(runs_of_task(task_folder, curve))
    results = results_by_task(runs.items())
    yield to_markdown(tables_in(benchmark_sections(results, tables_only=True))).rstrip("\n")
    yield from verdicts(results)
    labels = {record.model.name for _, record in asked}
    for found in results.values():
        if not found[0].first.trained:
            named = [result for result in found if result.label in labels]
            for changes in changes_against(found[0], named):
                yield from _changed_examples(changes)
    yield from shipping_advice(runs.items())
    if any(record.protocol.folds for _, record in asked):
        yield "To ship a model, train it on the whole file with step-train finetune."


def _changed_examples(changes: Changes) -> Iterator[str]:
    for verb, pairs in (("breaks", changes.broken), ("mends", changes.mended)):
        if pairs:
            heading = f"{changes.new.label} {verb} {len(pairs):,}"
            if len(pairs) > _MOST_EXAMPLES:
                heading += ", such as these (step-eval report shows more)"
            examples = _examples(changes.old.label, changes.new.label, pairs[:_MOST_EXAMPLES])
            yield f"{heading}:\n" + "\n\n".join(examples)


def _examples(old: str, new: str, pairs: AnswerPairs) -> Iterator[str]:
    width = max(len("source"), len(old), len(new))
    for was, now in pairs:
        rows = ("source", was.source), (old, was.prediction), (new, now.prediction)
        yield "\n".join(f"  {name:<{width}}  {_on_one_line(text)}" for name, text in rows)


def _on_one_line(text: str) -> str:
    """Control characters are spelled out, since a terminal would obey them."""
    shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text[:_LONGEST_TEXT])
    return shown + "..." if len(text) > _LONGEST_TEXT else shown
