"""What `predict` prints: a line for each input, as the inputs come."""

import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping

from step_datagen.console.progress import Interval
from step_datagen.pairs.texts import escape_line_breaks

log = logging.getLogger(__name__)


def answer_batches(
    batches: Iterable[Mapping[str, str]],
    predict: Callable[[Mapping[str, str]], list[str]],
    as_json: bool = False,
) -> Iterator[str]:
    """The lines for each batch of inputs, which are keyed by their places. Blank stays blank."""
    progress, done = Interval(), 0
    for batch in batches:
        filled = {place: source for place, source in batch.items() if source}
        outputs = dict(zip(filled, predict(filled), strict=True))
        lines = (_line(source, outputs.get(place, ""), as_json) for place, source in batch.items())
        yield "".join(f"{line}\n" for line in lines)
        done += len(batch)
        if progress.due():
            log.info("%d outputs so far", done)


def _line(source: str, output: str, as_json: bool) -> str:
    if as_json:
        return json.dumps({"source": source, "output": output}, ensure_ascii=False)
    return escape_line_breaks(output)
