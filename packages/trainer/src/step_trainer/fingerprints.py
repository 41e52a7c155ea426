"""A run knows its model and its data by hashes. A change of one is reported in words."""

from step_datagen import StepError
from step_datagen.storage import Settings

_CHANGES = {
    "model": "the --model is not the one that it started from",
    "data": "the data has changed, or a setting that selects from it",
    "denoise": "the --denoise data has changed, or was added or left out",
    "train": "the training pairs have changed",
    "dev": "the dev pairs have changed, or were added or left out",
}


def require_same_fingerprints(earlier: Settings, asked: Settings, out: object) -> None:
    """Compare those that both have."""
    for key, change in _CHANGES.items():
        if key in earlier and key in asked and earlier[key] != asked[key]:
            raise StepError(
                f"{out} holds another run: {change}. Repeat that run's command to resume it, or "
                "choose another --out."
            )
