"""Whether a pre-training can start in a folder. This needs no model, so a mistake shows at once."""

import glob
import os
from typing import Any

from msgspec.structs import asdict

from step_datagen import Instances, StepError
from step_datagen.storage import Paths, one_or_many
from step_trainer.fingerprints import earlier_run, require_same_fingerprints, require_same_settings
from step_trainer.formats.checkpoint_folder import TREES_FOLDER, CheckpointFolder
from step_trainer.settings import PretrainSettings

_FREE_TO_CHANGE = ("max_steps", "epochs", "eval_every", "eval_instances")


def lasting_settings(settings: PretrainSettings) -> dict[str, Any]:
    """Those that a resumed run must have again."""
    return {name: value for name, value in asdict(settings).items() if name not in _FREE_TO_CHANGE}


def require_startable(
    out: str | os.PathLike[str],
    data: Any,
    denoise: str | os.PathLike[str] | None,
    settings: PretrainSettings,
    from_trees: bool,
) -> None:
    """Refuse data that is missing, and a folder that holds other files or another run."""
    folder = CheckpointFolder(out)
    fingerprints = {"denoise": None if denoise is None else Instances(denoise).fingerprint}
    if not from_trees:
        fingerprints["data"] = Instances(data).fingerprint
    elif not (folder.path / TREES_FOLDER).exists():  # Once it is parsed, the text may go.
        _require_local_inputs(data)

    earlier = earlier_run(out, "pretrain")
    if earlier is None:
        return
    require_same_settings(earlier, lasting_settings(settings), out)
    require_same_fingerprints(earlier, fingerprints, out)


def _require_local_inputs(inputs: Paths) -> None:
    for given in one_or_many(inputs):
        path = str(given)
        if path == "-" or "://" in path:
            continue
        local_path = os.path.expanduser(path)
        if not os.path.exists(local_path) and not glob.glob(local_path, recursive=True):
            raise StepError(f"--trees {path}: there is no such file or folder")
