"""The folders of a grid, TASK/MODEL/DRAW, and the settings that each is bound to."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from msgspec import Struct
from msgspec.structs import asdict

from step_datagen import StepError
from step_datagen.storage import (
    Damaged,
    Fingerprint,
    FolderBusy,
    ResumableFolder,
    Settings,
    read_json,
    require_same,
)
from step_eval.metrics.own import metric_name
from step_eval.runs.records import MODEL_FOLDER, RECORD_FILE, VERSION, ModelIdentity, read_record
from step_eval.runs.run import UNFINISHED_FOLDER
from step_eval.tasks.catalog import Task
from step_eval.tasks.protocol import SAMPLING_FIELDS, Protocol
from step_eval.tasks.splits import Splits

_DISCARDED_FOLDER = "discarded"
_DEV_TEXTS = Path(MODEL_FOLDER, "dev-sources.json")
"""Where an earlier release stored them, beside a model that users pass on."""


class _OfTask(Struct):
    version: int
    data: Fingerprint
    metric: str


class _OfModel(Struct):
    version: int
    model_weights: str
    precision: str


class EarlierProtocols(NamedTuple):
    default: Protocol
    chosen: Protocol
    """The default, with the flags of the command."""


class GridFolder(ResumableFolder):
    lock_file = ".lock"
    marker_types = _OfTask, _OfModel

    def has_progress(self) -> bool:
        # Another command may have planned runs here that have left no file yet.
        return True

    def read_settings(self) -> Settings:
        """Version 1 first had a hash of the metric's code, and fewer settings of a model."""
        stored = dict(super().read_settings())
        stored.pop("metric_code", None)
        if "model_weights" in stored:
            return _settings_of_training(Protocol(draws=1)) | stored
        return stored

    def bound_settings(self) -> Settings | None:
        """Those that the folder is bound to, if any. A folder of other files is refused."""
        self.require_no_other_files()
        return self.read_settings() if self.work.has(self.settings_file) else None


def task_folder(out: Path, task: Task) -> Path:
    return out / quote(task.name, safe=" +")


def model_folder(out: Path, task: Task, model: ModelIdentity) -> Path:
    return task_folder(out, task) / quote(model.name, safe=" +")


def require_usable_out(out: str | os.PathLike[str]) -> None:
    if "://" in os.fspath(out):
        raise StepError(f"--out {out} must be a local folder, because runs are locked there.")
    if os.path.isfile(out):
        raise StepError(f"--out {out} is a file. Name a folder for the records.")


def require_same_task(out: Path, task: Task, splits: Splits, protocol: Protocol) -> None:
    """Refuse an `out` that has this task with other examples or draws. Nothing is written."""
    folder = task_folder(out, task)
    if (stored := GridFolder(folder).bound_settings()) is None:
        return
    if stored.get("data") != splits.fingerprint:
        other_name = "give this task another --name, " if task.own else ""
        raise StepError(
            f"{folder} has earlier runs, and the pairs have changed since. "
            f"Give the same files to resume them, {other_name}or choose another --out."
        )
    require_same(stored, _settings_of_task(task, splits, protocol), folder)


def require_same_model(
    folder: Path, model: ModelIdentity, protocol: Protocol, precision: str
) -> None:
    """Refuse a folder that has the runs of other weights or settings. Nothing is written."""
    if (stored := GridFolder(folder).bound_settings()) is None:
        return
    if stored.get("model_weights") != model.fingerprint:
        raise StepError(
            f"{folder} has earlier runs, and the model has changed since. "
            f"Give it another label, as in --model NEW={model.source}, or choose another --out."
        )
    require_same(stored, _settings_of_model(model, protocol, precision), folder)


def claim_model_folder(
    folder: Path,
    task: Task,
    splits: Splits,
    model: ModelIdentity,
    protocol: Protocol,
    precision: str,
) -> None:
    """Bind the folder of a model's runs on a task to these settings, unless it has others."""
    with (
        GridFolder(folder.parent).claim(_settings_of_task(task, splits, protocol), wait=True),
        GridFolder(folder).claim(_settings_of_model(model, protocol, precision), wait=True),
    ):
        pass


def earlier_protocols(folder: Path) -> EarlierProtocols | None:
    """Those of a finished run in a model's folder."""
    for path in folder.glob(f"*/{RECORD_FILE}"):
        record = read_record(path.parent)
        return EarlierProtocols(record.full_protocol, record.protocol)
    return None


def earlier_settings(folder: Path) -> Settings | None:
    """Those of a model's earlier runs. Before there were recipes, all models had `paper`."""
    if stored := GridFolder(folder).bound_settings():
        return stored
    for path in folder.parent.glob(f"*/{GridFolder.settings_file}"):
        with suppress(Damaged):  # That is for the command which names that model to report.
            if "recipe" not in read_json(path, dict[str, Any]):
                return {"recipe": "paper"}
    return None


def remove_unfinished(run_folder: Path) -> None:
    """It is renamed first, so that a kill leaves no half of it that would pass for progress."""
    discarded = run_folder / _DISCARDED_FOLDER
    shutil.rmtree(discarded, ignore_errors=True)
    with suppress(FileNotFoundError):
        (run_folder / UNFINISHED_FOLDER).rename(discarded)
        shutil.rmtree(discarded)


def tidy_runs(finished: Iterable[Path]) -> None:
    """Remove what a command left beside these runs' records, unless it is still at work there."""
    for folder in finished:
        (folder / _DEV_TEXTS).unlink(missing_ok=True)
        if (folder / UNFINISHED_FOLDER).exists() or (folder / _DISCARDED_FOLDER).exists():
            with suppress(FolderBusy), GridFolder(folder).lock():
                remove_unfinished(folder)


def _settings_of_task(task: Task, splits: Splits, protocol: Protocol) -> Settings:
    """What decides the draws binds every model of the task. The rest may differ between models."""
    sampling = {name: getattr(protocol, name) for name in SAMPLING_FIELDS}
    identity = {"version": VERSION, "data": splits.fingerprint, "metric": metric_name(task.metric)}
    return sampling | identity


def _settings_of_model(model: ModelIdentity, protocol: Protocol, precision: str) -> Settings:
    identity = {"version": VERSION, "model_weights": model.fingerprint, "precision": precision}
    return _settings_of_training(protocol) | identity


def _settings_of_training(protocol: Protocol) -> dict[str, Any]:
    of_sampling = ("draws", *SAMPLING_FIELDS)
    return {name: value for name, value in asdict(protocol).items() if name not in of_sampling}
