"""The examples that a model gets wrong, and those on which two models differ."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from step_datagen import same_text
from step_eval.metrics.words import WORD
from step_eval.report.results import Result
from step_eval.report.section import Disagreement, Disagreements, Mistake, Mistakes
from step_eval.runs.records import Record

_MOST_SHOWN = 40


class _Answer(NamedTuple):
    source: str
    references: list[str]
    prediction: str
    right: bool


def disagreements(found: Sequence[Result]) -> Iterator[Disagreements]:
    """The best model against the next. Examples that only one of them gets right come first."""
    best, *others = sorted(found, key=lambda result: result.rank)
    if not others or not (pairs := best.paired_with(others[0])):
        return
    ours, theirs = (_first_draw(records) for records in zip(*pairs, strict=True))
    differing = [
        Disagreement(a.source, _nearest(a), (a.prediction, b.prediction), (a.right, b.right))
        for a, b in zip(ours, theirs, strict=False)  # An exported record has no answers.
        if not same_text(a.prediction, b.prediction)
    ]
    wins = [sum(e.right[side] and not e.right[1 - side] for e in differing) for side in (0, 1)]
    differing.sort(key=lambda example: example.right[0] == example.right[1])
    if ours and theirs:
        yield Disagreements(
            f"{best.first.title}, draw {pairs[0][0].draw}: {best.label} and {others[0].label} "
            f"differ on {len(differing):,} of {len(ours):,} examples. Only the first is right on "
            f"{wins[0]:,}, and only the second on {wins[1]:,}",
            (best.label, others[0].label),
            differing[:_MOST_SHOWN],
        )


def mistakes(result: Result) -> Mistakes:
    record, answers = result.first, _first_draw(result.records)
    wrong = [answer for answer in answers if not answer.right]
    count = min(len(wrong), _MOST_SHOWN)
    shown = (wrong[number * len(wrong) // count] for number in range(count))
    which = "all folds" if record.protocol.folds else f"epoch {record.epochs[-1].number}"
    return Mistakes(
        f"{record.title} with {result.label}, draw {record.draw}, {which}: "
        f"{len(wrong):,} errors in {len(answers):,} examples"
        + (f", {count} shown" if count < len(wrong) else ""),
        [Mistake(answer.source, _nearest(answer), answer.prediction) for answer in shown],
        is_open=record.is_users and not record.curve,
    )


def _first_draw(records: Sequence[Record]) -> list[_Answer]:
    """The answers of its last epoch that counts, from all its folds."""
    return [
        _Answer(source, references, prediction, flag == "1")
        for record in records
        if record.draw == records[0].draw
        for source, references, prediction, flag in zip(
            record.sources or (),
            record.references(),
            record.epochs[-1].predictions or (),
            record.epochs[-1].correct,
            strict=False,
        )
    ]


def _nearest(answer: _Answer) -> str:
    """The reference that is most like the prediction."""
    if len(answer.references) == 1:
        return answer.references[0]
    words = WORD.findall(answer.prediction)
    return max(
        answer.references, key=lambda gold: SequenceMatcher(None, WORD.findall(gold), words).ratio()
    )
