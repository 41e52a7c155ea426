"""What `predict` prints: a line for each input, as the inputs come."""

import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from step_datagen import escape_line_breaks
from step_datagen.console import Interval

log = logging.getLogger(__name__)


class Prediction(NamedTuple):
    """An output, and the product of its tokens' probabilities, end-of-sequence included."""

    output: str
    probability: float


def answer_batches(
    batches: Iterable[Mapping[str, str]],
    predict: Callable[[Mapping[str, str]], list[list[Prediction]]],
    as_json: bool = False,
    n_best: bool = False,
) -> Iterator[str]:
    """The lines for each batch of inputs, which are keyed by their places. Blank stays blank.

    With `n_best` they are JSON, and list all of an input's predictions.
    """
    progress, done, blank = Interval(), 0, [Prediction("", 1.0)]
    for batch in batches:
        filled = {place: source for place, source in batch.items() if source}
        found = dict(zip(filled, predict(filled), strict=True))
        yield "".join(
            _line(source, found.get(place, blank), as_json, n_best) + "\n"
            for place, source in batch.items()
        )
        done += len(batch)
        if progress.due():
            log.info("%d outputs so far", done)


def _line(source: str, predictions: list[Prediction], as_json: bool, n_best: bool) -> str:
    if not (as_json or n_best):
        return escape_line_breaks(predictions[0].output)
    record = {"source": source, **predictions[0]._asdict()}
    if n_best:
        record["n_best"] = [prediction._asdict() for prediction in predictions]
    return json.dumps(record, ensure_ascii=False)
