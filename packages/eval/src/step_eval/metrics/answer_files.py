"""Files of gold answers, as lines or as pairs, and of predictions, one a line."""

import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple
from unicodedata import normalize

from step_datagen import (
    PairFormat,
    StepError,
    format_of,
    holds_pairs,
    read_pair_records,
    read_source_records,
    unescape_line_breaks,
)
from step_datagen.storage import extension_of, read_lines
from step_eval.metrics import gold_fault
from step_eval.metrics.predicted_records import outputs_of, read_records


class _Gold(NamedTuple):
    """One file's references for each prediction."""

    path: str
    references: list[list[str]]
    places: list[str]
    sources: list[str] | None = None
    lines: Sequence[str] = ()
    """Of a file of lines, with its padding."""


def read_answers(
    metric: str,
    gold_paths: Sequence[str],
    prediction_path: str,
    pair_format: PairFormat = PairFormat(),
) -> tuple[list[list[str]], list[str]]:
    """The references of each example, from all the gold files, and as many predictions.

    Rows of pairs that share a source are one example. It takes one prediction, or one a row.
    """
    if [*gold_paths, prediction_path].count("-") > 1:
        raise StepError("Only one file of --gold and --pred can be standard input.")
    raw_lines = list(read_lines(prediction_path))
    lines = _as_answers(raw_lines)
    golds = [_read_gold(path, _is_table(lines), pair_format) for path in gold_paths]
    main = max(golds, key=lambda gold: (gold.sources is not None, len(gold.references)))
    if records := read_records(prediction_path, raw_lines, _are_json(main)):
        lines = outputs_of(records, main.sources)
    else:
        _require_bare_answers(prediction_path, lines, main)
        lines = _without_empty_rows(lines, main, pair_format)

    keys: Sequence[object] = main.sources or range(len(main.references))
    references: dict[object, list[str]] = {key: [] for key in keys}
    for gold in golds:
        for key, answers, place in _rows_beside(gold, main):
            for answer in answers:
                if fault := gold_fault(metric, answer):
                    raise StepError(f"{place}: {fault}.")
            references[key] += answers
    for key, place in zip(keys, main.places, strict=True):
        if not references[key]:
            raise StepError(f"{place}: {gold_fault(metric, '')}.")

    asked, predictions = _align(prediction_path, lines, main)
    examples = dict.fromkeys(zip(asked, predictions, strict=True))
    if main.sources:
        references = {key: [*dict.fromkeys(answers)] for key, answers in references.items()}
    return [references[key] for key, _ in examples], [answer for _, answer in examples]


def _as_answers(lines: Iterable[str]) -> list[str]:
    return [normalize("NFC", unescape_line_breaks(line)) for line in lines]


def _without_empty_rows(lines: list[str], gold: _Gold, pair_format: PairFormat) -> list[str]:
    """`predict` prints a blank line for a table's empty row, which is no example."""
    file_format = format_of(gold.path) or "tsv"
    if not gold.sources or len(lines) <= len(gold.sources) or file_format not in ("csv", "tsv"):
        return lines
    try:
        rows = list(read_source_records(read_lines(gold.path), gold.path, file_format, pair_format))
    except StepError:  # Then `predict` has not read it with these flags either.
        return lines
    if len(rows) != len(lines):
        return lines
    return [line for line, row in zip(lines, rows, strict=True) if row.source or line.strip()]


def _are_json(gold: _Gold) -> bool:
    return all(answer.startswith(("{", "[")) for answers in gold.references for answer in answers)


def _read_gold(path: str, answers_have_tabs: bool, pair_format: PairFormat) -> _Gold:
    if not holds_pairs(path) and pair_format == PairFormat():
        lines = _as_answers(read_lines(path))
        first, end = _filled_span(lines)
        if first == end:
            raise StepError(f"{path} holds no answers. Give one gold answer a line.")
        if answers_have_tabs or not _is_table(lines):
            places = [f"{path}, line {number + 1}" for number in range(first, end)]
            answers = [[line] if line.strip() else [] for line in lines[first:end]]
            return _Gold(path, answers, places, None, lines)
        if not os.path.isfile(path):  # A pipe cannot be read again.
            raise StepError(
                f"{path} has columns between tabs. Give the pairs as a file, or the answers "
                "alone: `cut -f2` takes the second column."
            )
    try:
        pairs = read_pair_records(path, pair_format)
    except StepError as error:
        if not _may_be_lines(path):
            raise
        cure = "If each line is an answer, end the file's name in .txt."
        raise StepError(f"{str(error).rstrip('.')}. {cure}") from None
    references = [list(pair.references) for pair in pairs]
    places = [pair.place for pair in pairs]
    return _Gold(path, references, places, [pair.source for pair in pairs])


def _may_be_lines(path: str) -> bool:
    return os.path.isfile(path) and extension_of(path) not in (".txt", ".parquet")


def _require_bare_answers(path: str, lines: Sequence[str], gold: _Gold) -> None:
    """Refuse predictions that come with their sources, which would all count as wrong."""
    answers = [answer for answers in gold.references for answer in answers]
    if _is_table(lines) and not _is_table(answers):
        raise StepError(
            f"{path} has columns between tabs. "
            "Give the answers alone, one a line: `cut -f2` takes the second column."
        )
    if gold.sources and extension_of(path) != ".tsv" and holds_pairs(path) and not _are_json(gold):
        raise StepError(
            f"{path} is named as a table, and is not what `predict --json` prints. "
            "Give that, or the answers alone, one a line, in a .txt file."
        )


def _rows_beside(gold: _Gold, main: _Gold) -> list[tuple[object, list[str], str]]:
    """A gold file's references and their places, by the examples of the `main` one."""
    if gold.sources and main.sources:
        known = set(main.sources)
        for source, place in zip(gold.sources, gold.places, strict=True):
            if source not in known:
                raise StepError(f"{place}: {main.path} does not have this source.")
        return list(zip(gold.sources, gold.references, gold.places, strict=True))
    keys, answers = _align(gold.path, gold.lines, main)
    # The lines that `_align` kept start with as many blank ones as it took for empty answers.
    first = _filled_span(gold.lines)[0] - _filled_span(answers)[0] + 1
    return [
        (key, [answer] if answer.strip() else [], f"{gold.path}, line {number}")
        for number, (key, answer) in enumerate(zip(keys, answers, strict=True), first)
    ]


def _align(path: str, lines: Sequence[str], gold: _Gold) -> tuple[Sequence[object], Sequence[str]]:
    """The examples that the lines answer, and a line for each.

    Blank lines at either end are padding, unless the count shows that they are empty answers.
    """
    start, stop = _filled_span(lines)
    keys: Sequence[object] = gold.sources or range(len(gold.references))
    distinct = list(dict.fromkeys(keys))
    wanted = f"{len(keys)} answers"
    if not gold.sources and extension_of(gold.path) == ".tsv":
        wanted += ", one a line since it has no tabs,"
    if len(distinct) < len(keys):
        wanted += f" for {len(distinct)} sources"
        if len(lines) != len(keys) and stop - start <= len(distinct):
            keys = distinct
    # Each offset is a way to cut as many lines as there are examples, dropping only blanks.
    offsets = range(max(0, stop - len(keys)), min(start, len(lines) - len(keys)) + 1)
    first = _filled_span(gold.lines)[0]
    if len(lines) == len(gold.lines) and first in offsets:
        offsets = range(first, first + 1)
    if not offsets:
        count = len(lines) if len(lines) < len(keys) else stop - start
        raise StepError(
            f"{gold.path} has {wanted} and {path} has {count}. "
            "Give one answer a line, and an empty line where there is none."
        )
    if len(offsets) > 1 and start < stop:
        raise StepError(
            f"{gold.path} has {wanted} and {path} has {len(lines)} lines, "
            "with blank ones at both ends. Remove those that are not empty answers."
        )
    return keys, lines[offsets[0] : offsets[0] + len(keys)]


def _filled_span(lines: Sequence[str]) -> tuple[int, int]:
    filled = [number for number, line in enumerate(lines) if line.strip()]
    return (filled[0], filled[-1] + 1) if filled else (0, 0)


def _is_table(lines: Sequence[str]) -> bool:
    """Whether every line has a tab between two texts. One that indents code does not count."""
    filled = [line.strip().partition("\n")[0] for line in lines if line.strip()]
    return len(filled) > 1 and all("\t" in line for line in filled)
