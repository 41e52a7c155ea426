"""What a model is, beyond its weights: the file step.json."""

from typing import Any, Literal

import msgspec

from step_datagen import RuleIds
from treeops import Operation

VERSION = 1
VECTORS_FILE, ADAPTERS_FILE = "step.safetensors", "adapters.safetensors"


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
    blend: float = 1.0
    """The share of the base's difference from its origin that the updates are added to."""


class Origin(msgspec.Struct, frozen=True):
    """The network that the first pre-training started from."""

    name: str
    """A name on the Hub, or a folder."""
    fingerprint: str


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
    """The characters of the fine-tuning pairs that the codec writes as numbers."""
    eos_id: int | None = None
    """The end-of-sequence that it was trained with. The first release stored none."""
    adapters: Adapters | None = None
    origin: Origin | None = None
