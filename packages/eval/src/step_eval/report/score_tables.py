"""The tables of scores: in the paper's layout, and in detail."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from step_eval.metrics import LENIENT, METRICS
from step_eval.metrics.statistics import Summary
from step_eval.report.paper import MODEL_OF_KIND, published
from step_eval.report.results import Result, Results
from step_eval.report.section import Cell, PValue, Table
from step_eval.runs.search import WINDOW, best_trial, steadiest_epoch

_MARKS: list[tuple[str, str, Callable[[Result], str]]] = [
    ("†", "Changed protocol", lambda result: ", ".join(result.departures())),
    ("‡", "Overlap, in an average run", lambda result: result.overlap),
    ("§", "Unfinished", lambda result: result.unfinished),
]
"""Each with the heading of its note, and the remark on a result that has it."""
_SCORE_NAMES = {"accuracy": "Exact match", "bleu": "BLEU", "chrf": "chrF", "ter": "TER", "f1": "F"}
_OF_RUNS = (
    "Mean ± standard deviation over the runs [95% interval of the mean, by bootstrap over the "
    "test examples and the runs]."
)
_OF_SAVED_MODELS = "Each saved model's score [95% interval, by bootstrap over the examples]."


class Column(NamedTuple):
    title: str
    task: str
    score: str


def score_name(result: Result, score: str) -> str:
    is_ours = result.first.metric in METRICS or score == "accuracy"
    return _SCORE_NAMES.get(score, score) if is_ours else score


def columns_of(task: str, results: Sequence[Result]) -> list[Column]:
    """A task's main scores, each with an arrow that points the better way."""
    columns = {}
    for result in results:
        record = result.first
        for score in _SCORE_NAMES if record.metric in METRICS else record.epochs[0].scores:
            arrow = ""
            if record.metric in METRICS or score in ("accuracy", record.headline):
                falls = record.lower_is_better if score == record.headline else score == "ter"
                arrow = " ↓" if falls else " ↑"
            if result.summary(score):
                columns[score] = Column(score_name(result, score) + arrow, task, score)
    return list(columns.values())


def baseline_among(results: Sequence[Result], label: str | None) -> Result | None:
    """By default the first: a plain T5 if there is one, or the saved model that was named first."""
    if len(results) < 2:
        return None
    if label is None:
        return results[0]
    return next((result for result in results if result.label == label), None)


def overview_table(
    title: str,
    columns: Sequence[Column],
    results: Results,
    transposed: bool = False,
) -> Table:
    """Our strict scores, then the paper's figures. A row for each model, unless transposed."""
    ours: dict[str, dict[Column, Summary | None]] = defaultdict(dict)
    theirs: dict[str, dict[Column, Summary | None]] = defaultdict(dict)
    tasks = dict.fromkeys(column.task for column in columns)
    shown = [result for task in tasks for result in results.get(task, ())]
    for column in columns:
        for result in results.get(column.task, ()):
            label = marked_label(*(other for other in shown if other.label == result.label))
            ours[label][column] = result.summary(column.score)
        for model, summary in published(column.task, column.score).items():
            theirs[f"{model} (paper)"][column] = summary
    models = [*ours.items(), *theirs.items()]

    notes = [
        "Strict scores: mean ± standard deviation over the draws of training examples and seeds.",
        *mark_notes(shown),
    ]
    if theirs:
        notes.append("(paper): the paper's own figures, from T5-base and its lenient scoring.")
    rows: list[list[Cell]]
    if transposed:
        header = ["Case", *(label for label, _ in models)]
        rows = [[c.title, *(cells.get(c) for _, cells in models)] for c in columns]
    else:
        header = ["Model", *(column.title for column in columns)]
        rows = [[label, *map(cells.get, columns)] for label, cells in models]
    return Table(title, header, rows, notes, intervals=False)


def detail_table(
    title: str, columns: Sequence[Column], results: Sequence[Result], baseline: Result | None
) -> Table:
    """A row for each score and model: strict, lenient, the paper's, and the paired test."""
    has_paper = any(published(column.task, column.score) for column in columns)
    has_lenient = not results[0].first.own
    rows = []
    for column in columns:
        for result in results:
            if (strict := result.summary(column.score)) is None:
                continue
            row: list[Cell] = [column.title, marked_label(result), strict]
            if has_lenient:
                row.append(result.summary(LENIENT + column.score))
            if has_paper:
                model = MODEL_OF_KIND.get(result.first.model.kind, "")
                row.append(published(column.task, column.score).get(model))
            if baseline is result:
                row += [None, None]
            elif baseline:
                difference, p = result.against(baseline, column.score)
                row += [difference, None if p is None else PValue(p)]
            rows.append(row)

    header = ["Score", "Model", "Strict" if has_lenient else "Mean"]
    notes = [_OF_RUNS if results[0].first.trained else _OF_SAVED_MODELS]
    notes += _draws_only_notes(columns, results, has_lenient)
    if has_lenient:
        header.append("Lenient")
        notes.append(
            "Lenient scores forgive what the paper's code does, such as characters that T5 lacks."
        )
    if has_paper:
        header.append("Paper's")
        notes.append("Paper's: its lenient figure for T5-base with the same kind of pre-training.")
    if baseline:
        header += [f"Minus {baseline.label}", "p"]
        notes.append(
            "Differences are strict, and paired by run and by example. p is two-sided, from the "
            "same bootstrap, and not corrected for multiple comparisons."
        )
    notes += mark_notes(results)
    notes += _merged((result, _sizes(result)) for result in results)
    notes += _merged((result, _limits(result)) for result in results)
    signatures = {item for result in results for item in result.first.signatures.items()}
    notes += [f"sacrebleu {name.upper()}: {text}" for name, text in sorted(signatures)]
    return Table(title, header, rows, notes)


def search_table(results: Sequence[Result]) -> Table:
    rows: list[list[Cell]] = []
    for result in results:
        best = best_trial(result.records)
        for trial in result.records:
            protocol = trial.protocol
            has_prefix = trial.model.kind == "step"
            rows.append(
                [
                    marked_label(result),
                    f"{trial.draw} (chosen)" if trial is best else str(trial.draw),
                    protocol.batch_size,
                    f"{protocol.learning_rate:g}",
                    f"{protocol.prefix_learning_rate:g}" if has_prefix else None,
                    *steadiest_epoch(trial),
                ]
            )
    header = [
        "Model",
        "Trial",
        "Batch size",
        "Learning rate",
        "Prefix's",
        "Epochs",
        "Steady exact match",
    ]
    note = f"Steady: the best mean minus standard deviation of {WINDOW} epochs in a row."
    return Table("SLOG's hyperparameter search", header, rows, [note, *mark_notes(results)])


def marked_label(*results: Result) -> str:
    """The label that these results share, with the marks of their notes."""
    marks = [mark for mark, _, remark in _MARKS if any(map(remark, results))]
    return " ".join([results[0].label, *marks])


def mark_notes(results: Sequence[Result]) -> list[str]:
    return [
        f"{mark} {heading}. {note}"
        for mark, heading, remark in _MARKS
        for note in _merged((result, remark(result)) for result in results)
    ]


def _draws_only_notes(
    columns: Sequence[Column], results: Sequence[Result], has_lenient: bool
) -> list[str]:
    def lack_values(prefix: str, column: Column) -> bool:
        score = prefix + column.score
        return any(
            result.summary(score) and not result.covers_examples(score) for result in results
        )

    names = [column.title.rstrip(" ↑↓") for column in columns if lack_values("", column)]
    if has_lenient and any(lack_values(LENIENT, column) for column in columns):
        names.append("lenient scores")
    note = (
        f"For {', '.join(names)}, the records have no values for single examples, so intervals "
        "and p are Student's t over the runs alone."
    )
    return [note] if names else []


def _sizes(result: Result) -> str:
    positions = result.first.positions
    protocol = result.first.protocol
    tested = f"{len(positions.test):,} test examples"
    if not result.first.trained:
        is_known = result.first.sources_trained_on is not None
        return tested if is_known else f"{tested}; it is not known whether they were trained on"
    text = f"{len(positions.train):,} training and {tested}"
    if protocol.folds:
        text += f" in the first of {protocol.folds} folds"
    if result.first.is_users:
        text += f"; draws {result.draws}, recipe {protocol.recipe}, epochs {protocol.epochs}"
        text += f", learning rate {protocol.learning_rate:g}"
    return text


def _limits(result: Result) -> str:
    """How many outputs were cut and how many sources were too long, in the runs' last epochs."""
    epochs = [record.epochs[-1] for record in result.records]
    outputs = sum(len(epoch.correct) for epoch in epochs)
    remarks = []
    if cut := sum(len(epoch.cut) for epoch in epochs):
        remarks.append(f"{cut:,} of {outputs:,} outputs were cut at the length limit")
    if too_long := sum(len(epoch.too_long) for epoch in epochs):
        remarks.append(f"{too_long:,} of {outputs:,} sources were far longer than those trained on")
    return "; ".join(remarks)


def _merged(remarks: Iterable[tuple[Result, str]]) -> list[str]:
    """One note for all the models of a task that share a remark. An empty remark gets none."""
    labels = defaultdict(list)
    for result, text in remarks:
        if text:
            labels[result.first.title, text].append(result.label)
    return [f"{task} with {', '.join(names)}: {text}." for (task, text), names in labels.items()]
