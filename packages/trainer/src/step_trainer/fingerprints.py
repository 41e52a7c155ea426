"""Whether a folder holds the run that is asked for: by its command, settings and fingerprints.

A run knows its model and its data by hashes. A change of one is reported in words.
"""

import os

from step_datagen import StepError
from step_datagen.storage import Settings, require_same
from step_trainer.formats.checkpoint_folder import CheckpointFolder

_CHANGES = {
    "model": "the --model is not the one that it started from",
    "data": "the data has changed, or a setting that selects from it",
    "denoise": "the --denoise data has changed, or was added or left out",
    "train": "the training pairs have changed",
    "dev": "the dev pairs have changed, or were added or left out",
}


def earlier_run(out: str | os.PathLike[str], command: str) -> Settings | None:
    """The settings of the run in `out`, if there is one. That of another command is refused."""
    earlier = CheckpointFolder(out).begun_settings()
    if earlier is not None and earlier["command"] != command:
        raise StepError(f"{out} holds a run of {earlier['command']}. Choose another --out.")
    return earlier


def require_same_settings(earlier: Settings, asked: Settings, out: str | os.PathLike[str]) -> None:
    """Compare those that have a value in both."""
    comparable = {
        name: value
        for name, value in asked.items()
        if value is not None and earlier.get(name) is not None
    }
    require_same({name: earlier[name] for name in comparable}, comparable, out)


def require_same_fingerprints(earlier: Settings, asked: Settings, out: object) -> None:
    """Compare those that both have."""
    for key, change in _CHANGES.items():
        if key in earlier and key in asked and earlier[key] != asked[key]:
            raise StepError(
                f"{out} holds another run: {change}. Repeat that run's command to resume it, or "
                "choose another --out."
            )
