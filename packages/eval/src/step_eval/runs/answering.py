"""A model's answers to a run's test or dev examples, and their scores."""

from collections.abc import Sequence

from msgspec.structs import replace

from step_datagen import StepError
from step_eval.metrics import Scores, score
from step_eval.runs.records import Epoch, StoredMark
from step_eval.runs.rescoring import epoch_of
from step_eval.runs.run import Run
from step_eval.tasks.splits import Example
from step_trainer import Answer, Model


def tested_epoch(run: Run, model: Model, number: int) -> Epoch:
    """The results of `model`, whose weights are those of this epoch, on the test examples."""
    _, test, _ = run.splits.examples(run.positions)
    answers = _answers(run, model, test)
    outputs = [answer.output for answer in answers]
    references = run.splits.references(run.splits.test_pool, run.positions.test)
    scores = _scores(run, references, outputs, by_example=True)
    cases = [example.case for example in test]
    epoch = replace(
        epoch_of(number, scores, cases, outputs),
        probabilities=[float(f"{answer.probability:.6g}") for answer in answers],
        cut=[row for row, answer in enumerate(answers) if answer.cut],
        too_long=[row for row, answer in enumerate(answers) if answer.too_long],
        marks={row: _marks_of(answer) for row, answer in enumerate(answers) if answer.marks},
    )
    return epoch if run.keeps_predictions else epoch.without_text()


def dev_outputs(run: Run, model: Model) -> list[str]:
    _, _, dev = run.splits.examples(run.positions)
    return [answer.output for answer in _answers(run, model, dev)]


def dev_score(run: Run, outputs: Sequence[str]) -> float:
    """The headline score of an output for each dev example."""
    references = run.splits.references(run.splits.dev, run.positions.dev)
    return _scores(run, references, outputs, by_example=False).values[run.headline]


def _answers(run: Run, model: Model, examples: Sequence[Example]) -> list[Answer]:
    """What `step-train predict` gives. A benchmark's protocol takes each source whole."""
    by_sentence = None if run.task.is_users else False
    sources = [example.source for example in examples]
    return model.answer(sources, max_tokens=run.protocol.max_tokens, by_sentence=by_sentence)


def _marks_of(answer: Answer) -> list[StoredMark]:
    return [StoredMark(mark.kind, mark.reason) for mark in answer.marks]


def _scores(
    run: Run, references: list[list[str]], outputs: Sequence[str], by_example: bool
) -> Scores:
    scores = score(run.task.metric, references, outputs, by_example=by_example)
    if run.headline not in scores.values:
        raise StepError(f"the metric must always return {run.headline}, which it has first")
    return scores
