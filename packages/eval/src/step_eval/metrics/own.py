"""A user's own metric: a function from golds and predictions to a number or a dict of numbers."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from statistics import fmean
from typing import Any

from step_datagen import StepError
from step_eval.metrics.counts import References, pseudo_values
from step_eval.metrics.importing import NamedMetric

OwnMetric = Callable[[list[str], list[str]], float | Mapping[str, float]]

_JACKKNIFE_GROUPS = 30


def metric_name(metric: str | OwnMetric | NamedMetric) -> str:
    """How a record names a metric."""
    if isinstance(metric, str | NamedMetric):
        return metric if isinstance(metric, str) else metric.name
    return f"{getattr(metric, '__module__', '')}:{_function_name(metric)}"


def own_scores(
    metric: OwnMetric | NamedMetric,
    references: References,
    predictions: Sequence[str],
    by_example: bool,
) -> tuple[dict[str, float], dict[str, list[float]], bool]:
    """The scores, each example's part in them, and whether lower is better.

    Of an example's several references, the function gets the one that it scores best.
    """
    function: OwnMetric = metric.function if isinstance(metric, NamedMetric) else metric
    is_loss = bool(getattr(function, "lower_is_better", False))

    def best(golds: Sequence[str], prediction: str) -> str:
        if len(golds) == 1:
            return golds[0]
        headlines = [next(iter(_call(function, [(gold, prediction)]).values())) for gold in golds]
        return golds[headlines.index(min(headlines) if is_loss else max(headlines))]

    with metric.imports() if isinstance(metric, NamedMetric) else nullcontext():
        pairs = list(zip(map(best, references, predictions), predictions, strict=True))
        values = _call(function, pairs)
        examples = _example_scores(function, pairs, values) if by_example else {}
    return values, examples, is_loss


def _example_scores(
    function: OwnMetric, pairs: Sequence[tuple[str, str]], values: Mapping[str, float]
) -> dict[str, list[float]]:
    """Each example's part in each score. A score that fails on a part of the corpus has none."""
    found: dict[str, list[float]] = {}
    with suppress(StepError):  # Most metrics are a mean over the examples.
        alone = [_call(function, [pair]) for pair in pairs]
        for name, value in values.items():
            own = [scores.get(name, math.nan) for scores in alone]
            if math.isclose(fmean(own), value, rel_tol=1e-5, abs_tol=1e-12):
                found[name] = own
    if len(found) == len(values):
        return found
    groups = min(_JACKKNIFE_GROUPS, len(pairs))
    with suppress(StepError):
        without = [
            _call(function, [pair for n, pair in enumerate(pairs) if n % groups != group])
            for group in range(groups)
        ]
        # An example varies more than the mean of its group.
        spread = math.sqrt(len(pairs) / groups)
        for name, value in values.items():
            if name not in found and all(name in scores for scores in without):
                own = pseudo_values(value, [scores[name] for scores in without])
                found[name] = [
                    value + spread * (own[n % groups] - value) for n in range(len(pairs))
                ]
    return found


def _call(function: OwnMetric, pairs: Sequence[tuple[str, str]]) -> dict[str, float]:
    """The function's numbers by name. Those that our own scores have get its name in front."""
    name = _function_name(function)
    try:
        result: Any = function([gold for gold, _ in pairs], [answer for _, answer in pairs])
    except Exception as error:
        raise StepError(f"the metric {name} raised {type(error).__name__}: {error}") from error
    named = result if isinstance(result, Mapping) else {name: result}
    if not named or not all(map(_is_finite, named.values())):
        raise StepError(
            f"the metric {name} returned {result!r:.80}. It must return a finite number, "
            "or a dict of such."
        )
    taken = ("accuracy", "lenient_")
    return {
        f"{name}.{key}" if str(key).startswith(taken) else str(key): float(value)
        for key, value in named.items()
    }


def _is_finite(value: Any) -> bool:
    try:
        return math.isfinite(value)
    except (TypeError, ValueError, OverflowError):  # No number, or an array of several.
        return False


def _function_name(function: OwnMetric) -> str:
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")
