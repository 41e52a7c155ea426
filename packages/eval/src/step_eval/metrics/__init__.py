"""Metrics: pure functions of strings, each strict with the paper's lenient variant beside it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from step_datagen import StepError
from step_eval.metrics import atis, chunks, slog, text
from step_eval.metrics.own import OwnMetric, import_metric, own_scores

__all__ = ["LENIENT", "METRICS", "OwnMetric", "Scores", "gold_fault", "percent", "score"]

LENIENT = "lenient_"
# The paper compares texts that have passed through T5's tokenizer, which has no token for these.
_LOST_IN_T5 = re.compile(r"<unk>|[<\\^`{}~]")

CorpusScores = Callable[[Sequence[str], Sequence[str]], dict[str, float]]


@dataclass(frozen=True)
class Metric:
    matches: Callable[[str, str], bool]
    example: str
    is_well_formed: Callable[[str], bool] = lambda gold: True
    corpus: CorpusScores = lambda golds, predictions: {}
    lenient_corpus: CorpusScores = lambda golds, predictions: {}
    repair: Callable[[str], str] = lambda prediction: prediction
    signatures: Callable[[], dict[str, str]] = dict
    headline: str = "accuracy"
    """The score that chooses the best epoch and the best model."""


_SENTENCE = "the cat was seen by Mary"
METRICS: dict[str, Metric] = {
    "text": Metric(
        text.same_words,
        example=_SENTENCE,
        corpus=text.bleu_and_ter,
        lenient_corpus=text.bleu_and_ter,
        signatures=text.signatures,
    ),
    "exact-match": Metric(text.same_words, example=_SENTENCE),
    "bleu": Metric(
        text.same_words,
        example=_SENTENCE,
        corpus=text.bleu,
        lenient_corpus=text.bleu,
        signatures=partial(text.signatures, ("bleu",)),
        headline="bleu",
    ),
    "chrf": Metric(
        text.same_words,
        example=_SENTENCE,
        corpus=text.chrf,
        lenient_corpus=text.chrf,
        signatures=partial(text.signatures, ("chrf",)),
        headline="chrf",
    ),
    "chunking": Metric(
        text.same_words,
        example="( NP Mary ) ( VP slept ) .",
        is_well_formed=chunks.is_well_formed,
        corpus=chunks.chunk_f,
        lenient_corpus=chunks.chunk_string_f,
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


class MetricChoices(list[str]):
    """For argparse: our metrics' names, and anything written as MODULE:FUNCTION."""

    def __init__(self) -> None:
        super().__init__(METRICS)

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or ":" in str(name)


def score(metric: str | OwnMetric, golds: Sequence[str], predictions: Sequence[str]) -> Scores:
    """Score one prediction for each gold answer. A malformed prediction is wrong.

    `metric` is the name of one of ours, a function, or `MODULE:FUNCTION`, which is imported.
    """
    if len(golds) != len(predictions) or not golds:
        raise StepError(
            f"There are {len(golds)} gold answers and {len(predictions)} predictions. "
            "Give one prediction for each gold answer, and at least one."
        )
    if not (isinstance(metric, str) and metric in METRICS):
        function = import_metric(metric, METRICS) if isinstance(metric, str) else metric
        own, correct = (
            own_scores(function, golds, predictions),
            [*map(text.same_words, golds, predictions)],
        )
        is_loss = bool(getattr(function, "lower_is_better", False))
        return Scores(
            {"accuracy": percent(correct), **own}, correct, correct, {}, next(iter(own)), is_loss
        )
    chosen = METRICS[metric]
    lenient_golds = [_LOST_IN_T5.sub("", gold) for gold in golds]
    lenient_predictions = [chosen.repair(_LOST_IN_T5.sub("", answer)) for answer in predictions]
    correct = list(map(chosen.matches, golds, predictions))
    lenient_correct = [
        right or chosen.matches(gold, prediction)
        for right, gold, prediction in zip(correct, lenient_golds, lenient_predictions, strict=True)
    ]
    strict = {"accuracy": percent(correct), **chosen.corpus(golds, predictions)}
    lenient = {
        "accuracy": percent(lenient_correct),
        **chosen.lenient_corpus(lenient_golds, lenient_predictions),
    }
    values = strict | {LENIENT + name: value for name, value in lenient.items()}
    return Scores(values, correct, lenient_correct, chosen.signatures(), chosen.headline)


def percent(correct: Sequence[bool]) -> float:
    return 100 * sum(correct) / len(correct)


def gold_fault(metric: str | OwnMetric, gold: str) -> str | None:
    """Why nothing can be scored against this answer. It is never quoted: SLOG's are secret."""
    if not gold.strip():
        return "the gold answer is empty. Fill it in, or remove the example"
    if len(gold.split()) > MAX_GOLD_WORDS:
        return f"the gold answer has over {MAX_GOLD_WORDS:,} words. Give one sentence an answer"
    if isinstance(metric, str) and metric in METRICS and not METRICS[metric].is_well_formed(gold):
        return f"this is no {metric} answer. One looks like `{METRICS[metric].example}`"
    return None
