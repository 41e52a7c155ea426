"""What a model is, beyond its weights: the file step.json."""

from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec.structs import replace

from step_datagen import StepError
from step_datagen.storage import read_json, read_versioned
from step_trainer.formats.checkpoint_folder import CARD_FILE, RUN_FILE, training_folder_of
from treeops import Operation

VERSION = 1
VECTORS_FILE = "step.safetensors"
ADAPTERS_FILE = "adapters.safetensors"
BASE_FILE = "base.json"

_LEAST_DEFAULT_LIMIT = 256

RuleIds = tuple[tuple[int, int], ...]
"""(relation id, operation id) for each rule, in the order of the prefix."""


class Stage(msgspec.Struct, frozen=True):
    """One finished run of training, as an export's model card describes it."""

    command: str
    data: str
    steps: int
    settings: dict[str, Any]
    scores: dict[str, float] = {}
    name: str | None = None
    """That of the model which this stage ended in. `load` names the last stage by its folder."""
    instances: int | None = None
    seconds: float | None = None
    """The cost of this stage's steps alone, which `load` takes from the run's log."""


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


class DraftRule(msgspec.Struct, frozen=True, array_like=True):
    """What the fine-tuning targets mostly do in a context. `decoding/drafts.py` has the codes."""

    context: tuple[int, ...]
    action: int
    hits: int
    cases: Annotated[int, msgspec.Meta(ge=0)]


class Sources(msgspec.Struct, frozen=True, kw_only=True):
    """What the sources of fine-tuning were like. `predict` gives the model inputs like them."""

    single_sentences: bool
    longest: int
    """In characters."""
    full_stops: bool | None = None
    """Whether most end in a full stop, a question mark or the like. None is unknown."""
    list_markers: bool = False
    """Whether it is usual for them to start with a bullet or a number."""
    split_words: bool = False
    """Whether they have their words between spaces, as in `did n't go .`"""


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
    tag_patterns: tuple[str, ...] = ()
    edits: tuple[str, ...] = ()
    """Their rule embeddings follow those of the relations, and of the operations."""
    prefix_sample: tuple[RuleIds, ...] = ()
    """The rules of some pre-training instances. A tunable prefix starts as their mean."""
    base: str | None = None
    """The name of the published or bundled model that a user's first stage started from."""
    stages: tuple[Stage, ...] = ()
    escaped: str = ""
    """What the codec wrote as numbers in the fine-tuning pairs, apart from rare letters."""
    eos_id: int | None = None
    """The end-of-sequence that it was trained with. The first release stored none."""
    adapters: Adapters | None = None
    origin: Origin | None = None
    draft_rules: tuple[DraftRule, ...] = ()
    sources: Sources | None = None
    """Only of a fine-tuned model. Earlier releases stored none."""
    target_changes: dict[str, int] = {}
    """How many fine-tuning targets make each kind of change that `decoding/marks.py` knows."""
    source_keys: tuple[str, ...] = ()
    """For each fine-tuning, one hash of all its sources. `labelling/labelled.py` says what for."""

    @property
    def by_sentence(self) -> bool:
        """Whether the model knows single sentences, and so gets a text one sentence at a time."""
        if self.sources:
            return self.sources.single_sentences
        if self.finetuned:
            # Without a record, only a line break in the pairs tells that they were longer texts.
            return "\n" not in self.escaped
        return self.kind != "plain"

    @property
    def default_limit(self) -> int:
        """The most tokens of a short input's output, unless the caller sets a limit."""
        return max(_LEAST_DEFAULT_LIMIT, 2 * self.longest_target)


def read_model_card(folder: Path, bundled: Path) -> ModelCard:
    """The card in `folder`, or a plain model's. `bundled` is the trainer's own model."""
    if (folder / CARD_FILE).is_file():
        return _migrate(read_versioned(folder / CARD_FILE, ModelCard, VERSION), folder, bundled)
    if (folder / VECTORS_FILE).exists():
        raise StepError(
            f"{folder} has {VECTORS_FILE} but no {CARD_FILE}, which says what those vectors "
            f"are. Restore it or, to use the network alone, delete {VECTORS_FILE}."
        )
    return ModelCard()


def _migrate(card: ModelCard, folder: Path, bundled: Path) -> ModelCard:
    """Give a card that names no origin the one that the files beside it tell."""
    if card.origin:
        return card
    if (folder / BASE_FILE).is_file():
        return replace(card, origin=read_json(folder / BASE_FILE, Origin))
    if card.base == bundled.name:
        return replace(card, origin=read_model_card(bundled, bundled).origin)
    run = training_folder_of(folder)
    if run and card.base and card.kind != "plain" and not card.finetuned:
        fingerprint = read_json(run / RUN_FILE, dict[str, Any])["settings"]["model"]
        return replace(card, origin=Origin(card.base, fingerprint))
    return card
