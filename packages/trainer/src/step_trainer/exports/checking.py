"""How many of an export's outputs are those of `predict`, and the dev sources to try that on."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from step_datagen import PairFormat, StepError
from step_datagen.storage import read_versioned, write_json
from step_trainer.decoding.input_files import read_input_batches
from step_trainer.formats.checkpoint_folder import training_folder_of

_DEV_FILE, _VERSION = "dev-sources.json", 1
_MOST_SOURCES = 1000
_USUAL_SHARE = 0.9

log = logging.getLogger(__name__)


class _DevSources(msgspec.Struct):
    version: int
    sources: list[str]


class Agreement(NamedTuple):
    """So many of an export's outputs are `equal` to those of `predict`."""

    equal: int
    total: int

    def __str__(self) -> str:
        return f"{self.equal} of {self.total} outputs equal predict's"


def store_dev_sources(model: Path, sources: Sequence[str]) -> None:
    """Keep an even sample of them in the model's folder."""
    count = min(len(sources), _MOST_SOURCES)
    if sample := [sources[number * len(sources) // count] for number in range(count)]:
        write_json(model / _DEV_FILE, _DevSources(_VERSION, sample))
    else:
        (model / _DEV_FILE).unlink(missing_ok=True)


def read_dev_sources(model: str | os.PathLike[str] | None) -> list[str]:
    """Those that a model's folder has, or that of a checkpoint's run."""
    if model is None:
        return []
    path = (training_folder_of(Path(model)) or Path(model)) / _DEV_FILE
    return read_versioned(path, _DevSources, _VERSION).sources if path.is_file() else []


def read_check_file(
    file: str | None, file_format: str | None, pair_format: PairFormat
) -> list[str]:
    """The inputs of `--check`, read as `predict` reads them."""
    if file is None:
        if file_format or pair_format != PairFormat():
            log.warning("Warning: the flags for reading --check have no effect without it.")
        return []
    batches = read_input_batches(file, file_format, pair_format)
    if not (sources := [source for batch in batches for source in batch.values() if source]):
        raise StepError(f"--check {file} has no inputs")
    return sources


def compare_outputs(exported: Sequence[str], predicted: Sequence[str]) -> Agreement | None:
    """Count the equal outputs, if there are any to compare, and tell the user."""
    if not predicted:
        log.info("no dev set is stored: to compare the export with predict, pass --check FILE")
        return None
    equal = sum(ours == theirs for ours, theirs in zip(exported, predicted, strict=True))
    agreement = Agreement(equal, len(predicted))
    if equal < _USUAL_SHARE * len(predicted):
        log.warning("Warning: only %s. Score the export on your test set first.", agreement)
    else:
        log.info("%s", agreement)
    return agreement
