"""Each benchmark's files as examples, preprocessed as in the paper."""

from itertools import groupby

from step_datagen import StepError
from step_eval.metrics.chunks import bracket
from step_eval.metrics.slog import without_nmod
from step_eval.tasks import data_sets
from step_eval.tasks.conjuncts import sort_conjuncts, train_aligner
from step_eval.tasks.data_sets import DataFile, DataFiles
from step_eval.tasks.splits import Example, Splits


def load_styleptb(folder: str, files: DataFiles) -> Splits:
    parts = (data_sets.styleptb_file(f"{folder}/{part}.tsv") for part in ("train", "valid", "test"))
    rows = (row for part in parts for row in _rows(files, part, columns=2))
    return Splits([Example(*row) for row in rows], keeps_copies=True)


def load_chunking(files: DataFiles) -> Splits:
    train, test = (_chunked(files, file) for file in (data_sets.CONLL_TRAIN, data_sets.CONLL_TEST))
    return Splits(train, test, keeps_copies=True)


def load_slog(files: DataFiles) -> Splits:
    train = _rows(files, data_sets.SLOG_TRAIN, columns=3)
    test = _rows(files, data_sets.SLOG_GENERALIZATION, columns=3)
    return Splits(
        [Example(sentence, without_nmod(form)) for sentence, form, _ in train],
        [Example(sentence, without_nmod(form), case) for sentence, form, case in test],
        keeps_copies=True,
    )


def load_atis(stem: str, files: DataFiles) -> Splits:
    """The aligner sees the training split alone.

    Scores ignore the order of conjuncts. Dev and test are sorted too, so that an error's
    difference from gold is not buried in reorderings.
    """
    parts = [
        _rows(files, data_sets.atis_file(f"{stem}_{part}_brackets.tsv"), columns=2)
        for part in ("train", "test", "dev")
    ]
    aligner = train_aligner((question, form) for question, form in parts[0])
    train, test, dev = (
        [Example(question, sort_conjuncts(question, form, aligner)) for question, form in part]
        for part in parts
    )
    return Splits(train, test, dev, keeps_copies=True)


def _chunked(files: DataFiles, file: DataFile) -> list[Example]:
    examples = []
    for filled, rows in groupby(_split_lines(files, file, columns=3, separator=None), key=bool):
        if filled:
            words, _, tags = zip(*rows, strict=True)
            examples.append(Example(" ".join(words), bracket(words, tags)))
    return examples


def _rows(files: DataFiles, file: DataFile, columns: int) -> list[list[str]]:
    return [row for row in _split_lines(files, file, columns, separator="\t") if row]


def _split_lines(
    files: DataFiles, file: DataFile, columns: int, separator: str | None
) -> list[list[str]]:
    """The fields of each line; none for a blank one."""
    lines = (line.strip() for line in files.read(file).split("\n"))
    rows = [line.split(separator) if line else [] for line in lines]
    for number, row in enumerate(rows, start=1):
        if row and len(row) != columns:
            raise StepError(
                f"{file.local}, line {number}: expected {columns} columns and found {len(row)}. "
                "Use the file as it is published."
            )
    if not any(rows):
        raise StepError(f"{file.local} is empty. Use the file as it is published.")
    return rows
