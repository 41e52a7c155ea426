"""Finding the units of many files, on the workers where that is possible."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

from step_datagen.console.progress import with_progress
from step_datagen.corpus.file_units import cut_files
from step_datagen.corpus.inputs import InputFile
from step_datagen.corpus.units import FileUnit
from step_datagen.jobs.workers import Workers
from step_datagen.settings import ParseSettings

_BYTES_IN_A_SENTENCE, _BYTES_IN_A_DOCUMENT = 110, 2200  # C4's means.


def estimated_bytes(files: Sequence[InputFile], settings: ParseSettings) -> float:
    """Roughly how much of `files` a job will read."""
    return min(
        sum(file.estimated_bytes for file in files),
        (settings.max_documents or math.inf) * _BYTES_IN_A_DOCUMENT,
        (settings.max_sentences or math.inf) * _BYTES_IN_A_SENTENCE,
    )


def plan_files(
    files: Sequence[InputFile], settings: ParseSettings, workers: Workers, first_input: int = 0
) -> Iterator[FileUnit]:
    """The units of `files`, in order."""
    # Where a limit falls depends on all the files before, so one process reads them in turn.
    if len(files) <= 1 or settings.max_documents or settings.max_sentences:
        return cut_files(files, settings, first_input)
    cut = workers.map(partial(_cut_one, settings), list(enumerate(files, first_input)))
    by_input = {n: units for (n, _), units in with_progress(cut, "scan", "file", len(files))}
    return (unit for index in sorted(by_input) for unit in by_input[index])


def _cut_one(settings: ParseSettings, numbered: tuple[int, InputFile]) -> list[FileUnit]:
    index, file = numbered
    return list(cut_files([file], settings, index))
