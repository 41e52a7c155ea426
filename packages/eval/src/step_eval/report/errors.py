"""The examples that a model gets wrong, and those on which two models differ."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from step_datagen import same_text
from step_eval.metrics.words import WORD
from step_eval.report.comparison import best_first
from step_eval.report.results import Result
from step_eval.report.section import Answer, Disagreements, Mistakes
from step_eval.runs.records import Record

_MOST_SHOWN = 40
_MOST_CHANGES_SHOWN = 1000
_MOST_CHANGES_OPEN = 15
CUT = "cut at the length limit"
TOO_LONG = "far longer than the training sources"

AnswerPairs = list[tuple[Answer, Answer]]


class Changes(NamedTuple):
    """What a saved model does better and worse than an older one. The older answer is first."""

    old: Result
    new: Result
    mended: AnswerPairs
    broken: AnswerPairs


def changes_against(old: Result, results: Sequence[Result]) -> Iterator[Changes]:
    """For each other model that was tested on the same examples, if the records have the text."""
    for new in results:
        if new is not old and (answers := _paired_answers(old, new)):
            mended = [(was, now) for was, now in answers if now.right and not was.right]
            broken = [(was, now) for was, now in answers if was.right and not now.right]
            yield Changes(old, new, mended, broken)


def change_blocks(changes: Changes) -> Iterator[Disagreements]:
    old, new = changes.old.label, changes.new.label
    for verb, pairs in (("breaks", changes.broken), ("mends", changes.mended)):
        if pairs:
            title = f"{changes.new.first.title}: {new} {verb} {len(pairs):,} of {old}'s answers"
            if len(pairs) > _MOST_CHANGES_SHOWN:
                title += f", {_MOST_CHANGES_SHOWN:,} shown"
            is_open = len(pairs) <= _MOST_CHANGES_OPEN
            yield Disagreements(title, (old, new), pairs[:_MOST_CHANGES_SHOWN], is_open)


def disagreements(found: Sequence[Result]) -> Iterator[Disagreements]:
    """The best model against the next. Examples that only one of them gets right come first."""
    best, *others = best_first(found)
    if not others or not (answers := _paired_answers(best, others[0])):
        return
    second = others[0]
    differing = [(a, b) for a, b in answers if not same_text(a.prediction, b.prediction)]
    differing.sort(key=lambda pair: pair[0].right == pair[1].right)
    only_first = sum(a.right and not b.right for a, b in differing)
    only_second = sum(b.right and not a.right for a, b in differing)
    first_shared_run, _ = best.paired_with(second)[0]
    yield Disagreements(
        f"{best.first.title}, draw {first_shared_run.draw}: {best.label} and {second.label} "
        f"differ on {len(differing):,} of {len(answers):,} examples. Only the first is right on "
        f"{only_first:,}, and only the second on {only_second:,}",
        (best.label, second.label),
        differing[:_MOST_SHOWN],
    )


def mistakes(result: Result) -> Mistakes:
    """At most `_MOST_SHOWN`, evenly spread over the test set."""
    record = result.first
    answers = _first_draw(result.records)
    wrong = [answer for answer in answers if not answer.right]
    shown = min(len(wrong), _MOST_SHOWN)
    title = f"{record.title} with {result.label}{_which_run(result)}: "
    title += f"{len(wrong):,} errors in {len(answers):,} examples"
    if shown < len(wrong):
        title += f", {shown} shown"
    spread = [wrong[number * len(wrong) // shown] for number in range(shown)]
    return Mistakes(title, spread, is_open=record.is_users and not record.curve)


def _which_run(result: Result) -> str:
    record = result.first
    folds = result.first.protocol.folds
    if not record.trained:
        return ""
    if not folds:
        return f", draw {record.draw}, epoch {record.epochs[-1].number}"
    finished = sum(other.draw == record.draw for other in result.records)
    which = "all folds" if finished == folds else f"{finished} of {folds} folds"
    return f", draw {record.draw}, {which}"


def _paired_answers(one: Result, other: Result) -> AnswerPairs:
    """Those of the first draw that both have. An exported record has no answers."""
    if not (pairs := one.paired_with(other)):
        return []
    ours, theirs = (_first_draw(records) for records in zip(*pairs, strict=True))
    return list(zip(ours, theirs, strict=True)) if ours and theirs else []


def _first_draw(records: Sequence[Record]) -> list[Answer]:
    """The answers of its last epoch that counts, from all its folds."""
    of_draw = [record for record in records if record.draw == records[0].draw]
    return [answer for record in of_draw for answer in _answers(record)]


def _answers(record: Record) -> Iterator[Answer]:
    epoch = record.epochs[-1]
    if record.sources is None or epoch.predictions is None:
        return
    rows_by_limit = {CUT: set(epoch.cut), TOO_LONG: set(epoch.too_long)}
    for row, references in enumerate(record.references()):
        prediction = epoch.predictions[row]
        limits = [limit for limit, rows in rows_by_limit.items() if row in rows]
        reasons = [mark.reason or mark.kind for mark in epoch.marks.get(row, ())]
        yield Answer(
            source=record.sources[row],
            gold=_nearest(references, prediction),
            prediction=prediction,
            right=epoch.correct[row] == "1",
            marks=list(dict.fromkeys([*limits, *reasons])),
        )


def _nearest(references: list[str], prediction: str) -> str:
    if len(references) == 1:
        return references[0]
    words = WORD.findall(prediction)

    def likeness(gold: str) -> float:
        return SequenceMatcher(None, WORD.findall(gold), words, autojunk=False).ratio()

    return max(references, key=likeness)
