"""What a model's name or folder stands for. This loads no weights, and no torch."""

import os
from pathlib import Path

from step_trainer.formats.checkpoint_folder import CARD_FILE, checkpoints_in
from step_trainer.formats.model_card import ModelCard, read_model_card

DEFAULT_MODEL = "step-small-2"
BUNDLED = {
    name: Path(__file__).with_name(name) for name in ("step-small", DEFAULT_MODEL, "step-base")
}
"""The models that come with the package."""
MODEL_HELP = "step-small-2, step-base, step-small, a name on the Hub, or a folder"


def read_card(name_or_path: str | os.PathLike[str]) -> ModelCard:
    """The card of a model, without loading its weights."""
    return read_model_card(Path(locate(name_or_path)), BUNDLED["step-small"])


def locate(name_or_path: str | os.PathLike[str]) -> str:
    """The model that a name stands for. An unfinished run stands for its newest checkpoint."""
    folder = Path(name_or_path)
    if names_bundled(name_or_path):
        return str(BUNDLED[os.fspath(name_or_path)])
    if not (folder / CARD_FILE).is_file() and (saved := checkpoints_in(folder)):
        return str(saved[-1])
    return os.fspath(name_or_path)


def names_bundled(name_or_path: str | os.PathLike[str]) -> bool:
    """Whether this is a bundled model's name, and no folder of that name has a model."""
    signs = (Path(name_or_path, name) for name in (CARD_FILE, "config.json", "checkpoints"))
    return os.fspath(name_or_path) in BUNDLED and not any(map(Path.exists, signs))
