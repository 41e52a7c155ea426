"""Files of gold answers and of predictions, one a line."""

from unicodedata import normalize

from step_datagen import StepError
from step_datagen.storage.text_files import read_lines
from step_eval.metrics import gold_fault


def read_answers(metric: str, gold_path: str, prediction_path: str) -> tuple[list[str], list[str]]:
    """The gold answers and as many predictions.

    Blank lines at either end of a file are padding, unless the count shows that they are empty
    predictions.
    """
    if gold_path == prediction_path == "-":
        raise StepError("Only one of --gold and --pred can be standard input.")
    gold_lines, lines = (
        [normalize("NFC", line) for line in read_lines(path)]
        for path in (gold_path, prediction_path)
    )
    first, end = _filled_span(gold_lines)
    golds = gold_lines[first:end]
    if not golds:
        raise StepError(f"{gold_path} holds no answers. Give one gold answer a line.")
    if _is_table(golds) != _is_table(lines):
        raise StepError(
            f"{gold_path if _is_table(golds) else prediction_path} has columns between tabs. "
            "Give the answers alone, one a line: `cut -f2` takes the second column."
        )
    for number, gold in enumerate(golds, start=first + 1):
        if fault := gold_fault(metric, gold):
            raise StepError(f"{gold_path}, line {number}: {fault}.")

    start, stop = _filled_span(lines)
    # Each offset is a way to cut as many lines as there are gold answers, dropping only blanks.
    offsets = range(max(0, stop - len(golds)), min(start, len(lines) - len(golds)) + 1)
    if len(lines) == len(gold_lines) and first in offsets:
        offsets = range(first, first + 1)
    if not offsets:
        count = len(lines) if len(lines) < len(golds) else stop - start
        raise StepError(
            f"{gold_path} has {len(golds)} answers and {prediction_path} has {count}. "
            "Give one prediction a line, and an empty line where the system gave none."
        )
    if len(offsets) > 1 and start < stop:
        raise StepError(
            f"{gold_path} has {len(golds)} answers and {prediction_path} has {len(lines)} lines, "
            "with blank ones at both ends. Remove those that are not empty predictions."
        )
    return golds, lines[offsets[0] : offsets[0] + len(golds)]


def _filled_span(lines: list[str]) -> tuple[int, int]:
    filled = [number for number, line in enumerate(lines) if line.strip()]
    return (filled[0], filled[-1] + 1) if filled else (0, 0)


def _is_table(lines: list[str]) -> bool:
    filled = [line.strip() for line in lines if line.strip()]
    return len(filled) > 1 and all("\t" in line for line in filled)
