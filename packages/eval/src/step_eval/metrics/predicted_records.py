"""Predictions as `step-train predict --json` prints them: a JSON object on each line."""

from collections.abc import Sequence
from unicodedata import normalize

import msgspec

from step_datagen import StepError


class PredictedRecord(msgspec.Struct):
    output: str
    source: object = None
    probability: object = None


def read_records(
    path: str, lines: Sequence[str], answers_are_json: bool
) -> list[PredictedRecord] | None:
    """The records on these lines of `path`, or None if they are bare answers.

    Where the answers themselves are JSON, only a probability tells a record from one of them.
    """
    by_line = {number: _record_on(line) for number, line in enumerate(lines, 1) if line.strip()}
    records = [record for record in by_line.values() if record is not None]
    if not records or (answers_are_json and all(r.probability is None for r in records)):
        return None
    for number, record in by_line.items():
        if record is None:
            raise StepError(
                f"{path}, line {number}: this is no JSON object with a text as its `output`, as "
                "other lines are. Give the whole output of `predict --json`, and nothing else."
            )
    return records


def outputs_of(records: Sequence[PredictedRecord], sources: Sequence[str] | None) -> list[str]:
    """In the order of the gold `sources`, if the records have them all. Otherwise in their own."""
    outputs = [normalize("NFC", record.output) for record in records]
    own_sources = [_spelling(str(record.source)) for record in records]
    wanted = [_spelling(source) for source in sources or ()]
    by_source = dict(zip(own_sources, outputs, strict=True))
    if wanted and wanted != own_sources and by_source.keys() >= set(wanted):
        return [by_source[source] for source in wanted]
    return outputs


def _record_on(line: str) -> PredictedRecord | None:
    try:
        return msgspec.json.decode(line, type=PredictedRecord)
    except (msgspec.DecodeError, RecursionError):
        return None


def _spelling(source: str) -> str:
    return " ".join(normalize("NFC", source).split())
