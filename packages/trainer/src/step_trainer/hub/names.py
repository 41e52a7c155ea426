"""What a model's name or folder stands for. This loads no weights, and no torch."""

import os
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from step_datagen import StepError
from step_datagen.storage.checkpoint_folder import (
    CARD_FILE,
    RUN_FILE,
    checkpoints_in,
    training_folder_of,
)
from step_datagen.storage.stored_json import read_json, read_versioned
from step_trainer.card import VECTORS_FILE, VERSION, ModelCard, Origin

BUNDLED = Path(__file__).with_name("step-small")
"""The model that comes with the package. The folder's name is the model's."""
BASE_FILE = "base.json"


def read_card(name_or_path: str | os.PathLike[str]) -> ModelCard:
    """The card of a model, without loading its weights."""
    path = Path(locate(name_or_path), CARD_FILE)
    if path.is_file():
        return _migrate(read_versioned(path, ModelCard, VERSION), path.parent)
    if path.with_name(VECTORS_FILE).exists():
        raise StepError(
            f"{path.parent} has {VECTORS_FILE} but no {CARD_FILE}, which says what those vectors "
            f"are. Restore it or, to use the network alone, delete {VECTORS_FILE}."
        )
    return ModelCard()


def locate(name_or_path: str | os.PathLike[str]) -> str:
    """The model that a name stands for. An unfinished run stands for its newest checkpoint."""
    folder = Path(name_or_path)
    if names_bundled(name_or_path):
        return str(BUNDLED)
    if not (folder / CARD_FILE).is_file() and (saved := checkpoints_in(folder)):
        return str(saved[-1])
    return os.fspath(name_or_path)


def names_bundled(name_or_path: str | os.PathLike[str]) -> bool:
    """Whether this is the bundled model's name, and no folder of that name has a model."""
    signs = (Path(name_or_path, name) for name in (CARD_FILE, "config.json", "checkpoints"))
    return os.fspath(name_or_path) == BUNDLED.name and not any(map(Path.exists, signs))


def _migrate(card: ModelCard, folder: Path) -> ModelCard:
    """Give a card that names no origin the one that the files beside it tell."""
    if card.origin:
        return card
    if (folder / BASE_FILE).is_file():
        return replace(card, origin=read_json(folder / BASE_FILE, Origin))
    if card.base == BUNDLED.name:
        return replace(card, origin=read_card(BUNDLED).origin)
    run = training_folder_of(folder)
    if run and card.base and card.kind != "plain" and not card.finetuned:
        fingerprint = read_json(run / RUN_FILE, dict[str, Any])["settings"]["model"]
        return replace(card, origin=Origin(card.base, fingerprint))
    return card
