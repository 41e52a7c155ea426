"""Metrics: pure functions of strings, each strict with the paper's lenient variant beside it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from step_datagen import StepError, same_text
from step_eval.metrics import atis, chunks, slog
from step_eval.metrics.counts import Counts, References
from step_eval.metrics.importing import NamedMetric
from step_eval.metrics.own import OwnMetric, own_scores
from step_eval.metrics.text import count_matches
from step_eval.metrics.words import count_words

__all__ = ["LENIENT", "METRICS", "OwnMetric", "Scores", "gold_fault", "percent", "score"]

LENIENT = "lenient_"
# The paper compares texts that have passed through T5's tokenizer, which has no token for these.
_LOST_IN_T5 = re.compile(r"<unk>|[<\\^`{}~]")

AnyMetric = str | OwnMetric | NamedMetric
Counting = Callable[[References, Sequence[str]], Counts]


@dataclass(frozen=True)
class Metric:
    matches: Callable[[str, str], bool] = same_text
    example: str = "the cat was seen by Mary"
    is_well_formed: Callable[[str], bool] = lambda gold: True
    corpus: Sequence[Counting] = ()
    lenient_corpus: Sequence[Counting] = ()
    """Where it is another than `corpus`."""
    repair: Callable[[str], str] = lambda prediction: prediction
    headline: str = "accuracy"
    """The score that chooses the best epoch and the best model."""


METRICS: dict[str, Metric] = {
    "text": Metric(corpus=[partial(count_matches, "bleu"), partial(count_matches, "ter")]),
    "exact-match": Metric(),
    "bleu": Metric(corpus=[partial(count_matches, "bleu")], headline="bleu"),
    "chrf": Metric(corpus=[partial(count_matches, "chrf")], headline="chrf"),
    "chunking": Metric(
        example="( NP Mary ) ( VP slept ) .",
        is_well_formed=chunks.is_well_formed,
        corpus=[chunks.count_chunks],
        lenient_corpus=[partial(chunks.count_chunks, lenient=True)],
    ),
    "slog": Metric(
        slog.same_tree,
        example="see ( agent = Mary , theme = * cat )",
        is_well_formed=slog.is_well_formed,
        repair=slog.close_brackets,
    ),
    "atis": Metric(
        atis.same_tree,
        example="answer ( intersection _nonstop all _to_2 city_name denver )",
        is_well_formed=atis.is_well_formed,
    ),
}

METRIC_CHOICES = f"{', '.join(METRICS)}, or MODULE:FUNCTION"

# Alignment and TER are quadratic in the length of an answer.
MAX_GOLD_WORDS = 1000


@dataclass(frozen=True)
class Scores:
    """Percentages by name, such as `accuracy` and `lenient_accuracy`, and which answers match."""

    values: dict[str, float]
    correct: list[bool]
    lenient_correct: list[bool]
    signatures: dict[str, str]
    headline: str = "accuracy"
    lower_is_better: bool = False
    by_example: dict[str, list[float]] = field(default_factory=dict)
    """For each score but `accuracy`, a value for each example, of which it is the mean."""


def score(
    metric: AnyMetric,
    golds: Sequence[str | Sequence[str]],
    predictions: Sequence[str],
    *,
    by_example: bool = False,
) -> Scores:
    """Score a prediction for each gold answer, or list of references. A malformed one is wrong.

    `metric` is the name of one of ours, a function, or `MODULE:FUNCTION`, which is imported.
    `by_example` fills in `Scores.by_example`.
    """
    references = [[gold] if isinstance(gold, str) else gold for gold in golds]
    if len(references) != len(predictions) or not references:
        raise StepError(
            f"There are {len(golds)} gold answers and {len(predictions)} predictions. "
            "Give one prediction for each gold answer, and at least one."
        )
    if not all(map(len, references)):
        raise StepError("A list of references is empty. Give each prediction at least one.")
    metric = load_metric(metric)
    if isinstance(metric, str):
        return _our_scores(METRICS[metric], references, predictions, by_example)
    correct = _matches(same_text, references, predictions)
    own, examples, is_loss = own_scores(metric, references, predictions, by_example)
    values = {"accuracy": percent(correct), **own}
    return Scores(values, correct, correct, {}, next(iter(own)), is_loss, examples)


def load_metric(metric: AnyMetric) -> AnyMetric:
    """The metric, with `MODULE:FUNCTION` made ready to be imported once for many scorings."""
    if not isinstance(metric, str) or metric in METRICS:
        return metric
    if not all(metric.rpartition(":")):
        raise StepError(f"{metric} is no metric. Choose from {METRIC_CHOICES}.")
    return NamedMetric(metric)


def _our_scores(
    metric: Metric, references: References, predictions: Sequence[str], by_example: bool
) -> Scores:
    lenient = (
        [[_LOST_IN_T5.sub("", gold) for gold in golds] for golds in references],
        [metric.repair(_LOST_IN_T5.sub("", prediction)) for prediction in predictions],
    )
    correct = _matches(metric.matches, references, predictions)
    lenient_correct = [
        right or any(metric.matches(gold, prediction) for gold in golds)
        for right, golds, prediction in zip(correct, *lenient, strict=True)
    ]
    strict_counts = [count(references, predictions) for count in metric.corpus]
    lenient_counts = [count(*lenient) for count in metric.lenient_corpus or metric.corpus]
    values: dict[str, float] = {}
    examples: dict[str, list[float]] = {}
    sides = ("", correct, strict_counts), (LENIENT, lenient_correct, lenient_counts)
    for prefix, rights, all_counts in sides:
        values[prefix + "accuracy"] = percent(rights)
        for counts in all_counts:
            values |= {prefix + name: value for name, value in counts.scores().items()}
            if by_example:
                examples |= {prefix + name: own for name, own in counts.example_scores().items()}
    if by_example:
        examples[LENIENT + "accuracy"] = [100.0 * right for right in lenient_correct]
    signatures = {n: text for counts in strict_counts for n, text in counts.signatures.items()}
    return Scores(values, correct, lenient_correct, signatures, metric.headline, False, examples)


def _matches(
    matches: Callable[[str, str], bool], references: References, predictions: Sequence[str]
) -> list[bool]:
    return [
        any(matches(gold, prediction) for gold in golds)
        for golds, prediction in zip(references, predictions, strict=True)
    ]


def percent(correct: Sequence[bool]) -> float:
    return 100 * sum(correct) / len(correct)


def gold_fault(metric: AnyMetric, gold: str) -> str | None:
    """Why nothing can be scored against this answer. It is never quoted: SLOG's are secret."""
    if not gold.strip():
        return "the gold answer is empty. Fill it in, or remove the example"
    if (count_words(gold) if metric == "text" else len(gold.split())) > MAX_GOLD_WORDS:
        return f"the gold answer has over {MAX_GOLD_WORDS:,} words. Give one sentence an answer"
    if isinstance(metric, str) and metric in METRICS and not METRICS[metric].is_well_formed(gold):
        return f"this is no {metric} answer. One looks like `{METRICS[metric].example}`"
    return None
