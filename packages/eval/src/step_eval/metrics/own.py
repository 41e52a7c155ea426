"""A user's own metric: a function from golds and predictions to a number or a dict of numbers."""

import importlib
import inspect
import math
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any

from step_datagen import StepError

OwnMetric = Callable[[list[str], list[str]], float | Mapping[str, float]]


def import_metric(name: str, built_in: Iterable[str]) -> OwnMetric:
    """The function that `MODULE:FUNCTION` or `FILE.py:FUNCTION` names. Never pass stored text."""
    module, _, function = name.rpartition(":")
    if not module or not function:
        raise StepError(
            f"{name} is no metric. Choose from {', '.join(built_in)}, or write MODULE:FUNCTION."
        )
    # A command's path does not have the working folder, as a script's does.
    folder = Path(module).parent if module.endswith(".py") else Path()
    module = Path(module).stem if module.endswith(".py") else module
    sys.path.insert(0, str(folder.resolve()))
    try:
        importlib.invalidate_caches()
        found: OwnMetric = getattr(importlib.import_module(module), function)
    except Exception as error:  # The user's module can raise anything.
        raise StepError(
            f"cannot import the metric {name} ({type(error).__name__}: {error})"
        ) from None
    finally:
        sys.path.remove(str(folder.resolve()))
    return found


def metric_name(metric: str | OwnMetric) -> str:
    """How a record names a metric."""
    if isinstance(metric, str):
        return metric
    return f"{getattr(metric, '__module__', '')}:{_function_name(metric)}"


def metric_fingerprint(metric: str | OwnMetric) -> str | None:
    """A hash of a user's function, so that its old scores do not pass for a changed one's."""
    if isinstance(metric, str) and ":" not in metric:
        return None
    function: Any = import_metric(metric, ()) if isinstance(metric, str) else metric
    facts = [getattr(function, name, None) for name in ("lower_is_better", "args", "keywords")]
    function = getattr(function, "func", function)  # Within a `partial`.
    try:
        facts.append(inspect.getsource(function))
    except (OSError, TypeError):  # Typed at a prompt, or no function of Python's.
        code = getattr(function, "__code__", None)
        facts.append(code and (code.co_code, code.co_consts, code.co_names))
    return sha256(re.sub(r" at 0x[0-9a-f]+", "", repr(facts)).encode()).hexdigest()[:16]


def own_scores(
    function: OwnMetric, golds: Sequence[str], predictions: Sequence[str]
) -> dict[str, float]:
    """The function's numbers by name. Those that our own scores have get its name in front."""
    name = _function_name(function)
    try:
        result: Any = function(list(golds), list(predictions))
    except Exception as error:
        raise StepError(f"the metric {name} raised {type(error).__name__}: {error}") from error
    named = result if isinstance(result, Mapping) else {name: result}
    if not named or not all(hasattr(v, "__float__") and math.isfinite(v) for v in named.values()):
        raise StepError(
            f"the metric {name} returned {result!r:.80}. It must return a finite number, "
            "or a dict of such."
        )
    taken = ("accuracy", "lenient_")
    return {
        f"{name}.{key}" if str(key).startswith(taken) else str(key): float(value)
        for key, value in named.items()
    }


def _function_name(function: OwnMetric) -> str:
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")
