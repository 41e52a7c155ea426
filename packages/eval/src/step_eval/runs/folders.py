"""The folders of a grid, TASK/MODEL/DRAW, and the settings that each is bound to."""

from pathlib import Path
from urllib.parse import quote

from msgspec.structs import asdict

from step_datagen.storage.resuming import ResumableFolder
from step_eval.metrics.own import metric_fingerprint, metric_name
from step_eval.runs.records import VERSION, ModelIdentity
from step_eval.tasks.catalog import Task
from step_eval.tasks.protocol import SAMPLING_FIELDS, Protocol
from step_eval.tasks.splits import Splits


class GridFolder(ResumableFolder):
    lock_file = ".lock"

    def has_progress(self) -> bool:
        # Another command may have planned runs here that have left no file yet.
        return True


def claim_model_folder(
    out: Path, task: Task, splits: Splits, model: ModelIdentity, protocol: Protocol, precision: str
) -> Path:
    """The folder of a model's runs on a task, once nothing there contradicts these settings."""
    of_model = asdict(protocol)
    del of_model["draws"]
    # What decides the draws binds every model of the task; the rest may differ between models.
    of_task = {name: of_model.pop(name) for name in SAMPLING_FIELDS}
    of_task |= {"version": VERSION, "data": splits.fingerprint, "metric": metric_name(task.metric)}
    if code := metric_fingerprint(task.metric):
        of_task["metric_code"] = code
    of_model |= {"version": VERSION, "model_weights": model.fingerprint, "precision": precision}
    defaults = {name: v for name, v in asdict(Protocol(draws=1)).items() if name in of_model}
    folder = out / quote(task.name, safe=" +") / quote(model.name, safe=" +")
    with (
        GridFolder(folder.parent).claim(of_task, wait=True),
        GridFolder(folder).claim(of_model, defaults, wait=True),
    ):
        return folder
