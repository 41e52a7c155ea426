"""The examples that a model gets wrong, and those on which two models differ."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

from step_datagen import same_text
from step_eval.metrics.words import WORD
from step_eval.report.results import Result
from step_eval.report.section import Answer, Disagreements, Mistakes
from step_eval.runs.records import Record

_MOST_SHOWN = 40


def disagreements(found: Sequence[Result]) -> Iterator[Disagreements]:
    """The best model against the next. Examples that only one of them gets right come first."""
    best, *others = sorted(found, key=lambda result: result.rank)
    if not others or not (pairs := best.paired_with(others[0])):
        return
    ours, theirs = (_first_draw(records) for records in zip(*pairs, strict=True))
    both = zip(ours, theirs, strict=False)  # An exported record has no answers.
    differing = [(a, b) for a, b in both if not same_text(a.prediction, b.prediction)]
    wins = (
        sum(a.right > b.right for a, b in differing),
        sum(b.right > a.right for a, b in differing),
    )
    differing.sort(key=lambda pair: pair[0].right == pair[1].right)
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
    which = "all folds" if record.protocol.folds else f"epoch {record.epochs[-1].number}"
    return Mistakes(
        f"{record.title} with {result.label}, draw {record.draw}, {which}: "
        f"{len(wrong):,} errors in {len(answers):,} examples"
        + (f", {count} shown" if count < len(wrong) else ""),
        [wrong[number * len(wrong) // count] for number in range(count)],
        is_open=record.is_users and not record.curve,
    )


def _first_draw(records: Sequence[Record]) -> list[Answer]:
    """The answers of its last epoch that counts, from all its folds."""
    return [
        Answer(source, _nearest(references, prediction), prediction, flag == "1")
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


def _nearest(references: list[str], prediction: str) -> str:
    if len(references) == 1:
        return references[0]
    words = WORD.findall(prediction)

    def likeness(gold: str) -> float:
        return SequenceMatcher(None, WORD.findall(gold), words, autojunk=False).ratio()

    return max(references, key=likeness)
