"""The manifest: written last, it says that a folder is complete and what is in it."""

from hashlib import sha256
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from step_datagen.errors import StepError
from step_datagen.formats.counts import Counts
from step_datagen.settings import GenerateSettings, ParseSettings
from step_datagen.storage.folder import Folder
from step_datagen.storage.stored_json import decode_json, decode_versioned

MANIFEST = "manifest.json"
WORK = "work"
"""The subfolder of a job in progress."""
TREES_VERSION, INSTANCES_VERSION = 2, 1
BARE_TREES = 1
"""The version of trees that have only words, lemmas and arcs."""

_EMBEDDED_IN_FP32 = "332904a478e33a4e4672f8e7867c275e"
_EMBEDDED_IN_INT8 = "int8-1d5197eb683110417e7709715c1a63b7"

Split = Literal["train", "dev", "test"]
SPLITS: tuple[Split, ...] = ("train", "dev", "test")


def split_number(split: str) -> int:
    """Its position in `SPLITS`, which is what shards store."""
    if split not in SPLITS:
        raise StepError(f"there is no split {split!r}; use train, dev or test")
    return SPLITS.index(split)


class InputRecord(Struct, frozen=True):
    name: str
    units: int
    fingerprint: str


class ShardRecord(Struct, frozen=True):
    name: Annotated[str, Meta(pattern=r"^[0-9]+-[0-9]+\.msgpack\.zst$")]
    sha256: str
    size: int
    count: int
    """Trees or instances."""
    dev: int = 0
    test: int = 0


class TokenizerRecord(Struct, frozen=True, omit_defaults=True):
    fingerprint: str
    eos_id: int
    task_names: list[list[int]] = []
    """Without sentinels, the ids that start the sources of a baseline."""


class _Contents(Struct, kw_only=True, tag_field="format"):
    version: Annotated[int, Meta(ge=1)] = INSTANCES_VERSION
    parser_fingerprint: str | None = None
    counts: Counts = msgspec.field(default_factory=Counts)
    inputs: list[InputRecord] = []
    shards: list[ShardRecord] = []

    @property
    def fingerprint(self) -> str:
        return sha256("".join(shard.sha256 for shard in self.shards).encode()).hexdigest()


class TreesManifest(_Contents, kw_only=True, tag="step-trees"):
    version: Annotated[int, Meta(ge=1)] = TREES_VERSION
    settings: ParseSettings


class InstancesManifest(_Contents, kw_only=True, tag="step-instances"):
    settings: GenerateSettings
    tokenizer: TokenizerRecord
    operations: list[tuple[str, str]]
    """Names and templates, in id order."""
    relations: list[str] = []
    """In id order."""
    longest_source: int = 0
    longest_target: int = 0


class ManifestKind(Struct):
    format: Literal["step-trees", "step-instances"]


Manifest = TreesManifest | InstancesManifest


def read_manifest(folder: Folder) -> Manifest:
    try:
        data = folder.read(MANIFEST)
    except (FileNotFoundError, NotADirectoryError):
        if folder.has(WORK):
            raise StepError(
                f"{folder} is not finished. Run the command that started it again."
            ) from None
        raise StepError(
            f"{folder} has no {MANIFEST}. Name a folder that step-datagen parse or generate wrote."
        ) from None
    kinds: Any = Manifest
    place = f"{folder}/{MANIFEST}"
    is_of_trees = decode_json(data, ManifestKind, place).format == "step-trees"
    newest = TREES_VERSION if is_of_trees else INSTANCES_VERSION
    manifest: Manifest = decode_versioned(data, kinds, newest, place)
    # Version 1 first named the same weights of the embedded parser by another hash.
    if manifest.parser_fingerprint == _EMBEDDED_IN_FP32:
        manifest.parser_fingerprint = _EMBEDDED_IN_INT8
    return manifest


def write_manifest(folder: Folder, manifest: Manifest) -> None:
    folder.write(MANIFEST, msgspec.json.format(msgspec.json.encode(manifest), indent=1) + b"\n")
