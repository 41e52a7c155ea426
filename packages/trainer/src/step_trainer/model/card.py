"""What a model is, beyond its weights: the file step.json."""

import os
from pathlib import Path
from typing import Any, Literal

import msgspec

from step_datagen import StepError
from step_datagen.storage.stored_json import read_versioned
from treeops import Operation

VERSION = 1
CARD_FILE, VECTORS_FILE = "step.json", "step.safetensors"
ADAPTERS_FILE = "adapters.safetensors"

BUNDLED = Path(__file__).with_name("step-small")
"""The model that comes with the package. The folder's name is the model's."""

RuleIds = tuple[tuple[int, int], ...]


class Stage(msgspec.Struct, frozen=True):
    """One finished run of training, as an export's model card describes it."""

    command: str
    data: str
    steps: int
    settings: dict[str, Any]
    scores: dict[str, float] = {}


class Adapters(msgspec.Struct, frozen=True):
    """LoRA's updates. A folder holds only these, and names the network that they belong to."""

    rank: int
    base: str
    """A name on the Hub, or a folder."""
    base_fingerprint: str
    embeddings: bool = False
    """Whether the token embeddings were trained, and so are stored too."""


class ModelCard(msgspec.Struct, frozen=True, kw_only=True):
    version: int = VERSION
    kind: Literal["plain", "step", "simple-step", "dep-parse"] = "plain"
    finetuned: bool = False
    epoch: int | None = None
    """The epoch of fine-tuning that these weights are from."""
    dialect: str | None = None
    held_out: float | None = None
    """The share of dev, and of test, in the pre-training data."""
    longest_target: int = 0
    relations: tuple[str, ...] = ()
    operations: tuple[Operation, ...] = ()
    prefix_sample: tuple[RuleIds, ...] = ()
    """The rules of some pre-training instances. A tunable prefix starts as their mean."""
    base: str | None = None
    """The name of the model from which training started."""
    stages: tuple[Stage, ...] = ()
    escaped: str = ""
    """The commonest characters of the fine-tuning pairs that the tokenizer lacks."""
    adapters: Adapters | None = None


def with_scores(card: ModelCard, scores: dict[str, float]) -> ModelCard:
    """The card with these scores among those of its last stage."""
    *earlier, last = card.stages
    last = msgspec.structs.replace(last, scores=last.scores | scores)
    return msgspec.structs.replace(card, stages=(*earlier, last))


def read_card(name_or_path: str | os.PathLike[str]) -> ModelCard:
    """The card of a model, without loading its weights."""
    path = Path(locate(name_or_path), CARD_FILE)
    if path.is_file():
        return read_versioned(path, ModelCard, VERSION)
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


def checkpoints_in(folder: Path) -> list[Path]:
    """A training folder's whole checkpoints, oldest first."""
    return sorted(folder.glob("checkpoints/step-" + "[0-9]" * 8))
