"""The folders of a grid, TASK/MODEL/DRAW, and the settings that each is bound to."""

from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from msgspec import Struct
from msgspec.structs import asdict

from step_datagen.storage import Damaged, Fingerprint, ResumableFolder, Settings, read_json
from step_eval.metrics.own import metric_name
from step_eval.runs.records import VERSION, ModelIdentity
from step_eval.tasks.catalog import Task
from step_eval.tasks.protocol import SAMPLING_FIELDS, Protocol
from step_eval.tasks.splits import Splits


class _OfTask(Struct):
    version: int
    data: Fingerprint
    metric: str


class _OfModel(Struct):
    version: int
    model_weights: str
    precision: str


class GridFolder(ResumableFolder):
    lock_file, marker_types = ".lock", (_OfTask, _OfModel)

    def has_progress(self) -> bool:
        # Another command may have planned runs here that have left no file yet.
        return True

    def read_settings(self) -> Settings:
        """Version 1 first had a hash of the metric's code, and fewer settings of a model."""
        stored = {key: v for key, v in super().read_settings().items() if key != "metric_code"}
        return _of_model(Protocol(draws=1)) | stored if "model_weights" in stored else stored


def model_folder(out: Path, task: Task, model: ModelIdentity) -> Path:
    return out / quote(task.name, safe=" +") / quote(model.name, safe=" +")


def earlier_recipe(folder: Path) -> str | None:
    """The recipe of a model's earlier runs. Before there were recipes, all models had `paper`."""
    stored = {}
    for path in folder.parent.glob(f"*/{GridFolder.settings_file}"):
        with suppress(Damaged):  # Claiming the folder reports it.
            stored[path.parent] = read_json(path, dict[str, Any]).get("recipe")
    if folder in stored:
        return stored[folder] or "paper"
    return "paper" if None in stored.values() else None


def claim_model_folder(
    folder: Path,
    task: Task,
    splits: Splits,
    model: ModelIdentity,
    protocol: Protocol,
    precision: str,
) -> None:
    """Bind the folder of a model's runs on a task to these settings, unless it has others."""
    # What decides the draws binds every model of the task; the rest may differ between models.
    of_task = {name: getattr(protocol, name) for name in SAMPLING_FIELDS}
    of_model = _of_model(protocol)
    of_task |= {"version": VERSION, "data": splits.fingerprint, "metric": metric_name(task.metric)}
    of_model |= {"version": VERSION, "model_weights": model.fingerprint, "precision": precision}
    with (
        GridFolder(folder.parent).claim(of_task, wait=True),
        GridFolder(folder).claim(of_model, wait=True),
    ):
        pass


def _of_model(protocol: Protocol) -> dict[str, Any]:
    return {key: v for key, v in asdict(protocol).items() if key not in ("draws", *SAMPLING_FIELDS)}
