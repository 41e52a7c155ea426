"""The manifest: written last, it says that a folder is complete and what is in it."""

from hashlib import sha256
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from step_datagen.errors import StepError
from step_datagen.formats.counts import Counts
from step_datagen.settings import GenerateSettings, ParseSettings
from step_datagen.storage.folder import Folder
from step_datagen.storage.stored_json import decode_versioned

MANIFEST = "manifest.json"
WORK = "work"
"""The subfolder of a job in progress."""
VERSION = 1

Split = Literal["train", "dev", "test"]
SPLITS: tuple[Split, ...] = ("train", "dev", "test")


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
    version: Literal[1] = 1
    parser_fingerprint: str | None = None
    counts: Counts = msgspec.field(default_factory=Counts)
    inputs: list[InputRecord] = []
    shards: list[ShardRecord] = []

    @property
    def fingerprint(self) -> str:
        return sha256("".join(shard.sha256 for shard in self.shards).encode()).hexdigest()


class TreesManifest(_Contents, kw_only=True, tag="step-trees"):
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


Manifest = TreesManifest | InstancesManifest


def read_manifest(folder: Folder, name: str = MANIFEST) -> Manifest:
    try:
        data = folder.read(name)
    except (FileNotFoundError, NotADirectoryError):
        if folder.has(WORK):
            raise StepError(
                f"{folder} is not finished. Run the command that started it again."
            ) from None
        raise StepError(
            f"{folder} has no {MANIFEST}. Name a folder that step-datagen parse or generate wrote."
        ) from None
    kinds: Any = Manifest
    manifest: Manifest = decode_versioned(data, kinds, VERSION, f"{folder}/{name}")
    return manifest


def write_manifest(folder: Folder, manifest: Manifest, name: str = MANIFEST) -> None:
    folder.write(name, msgspec.json.format(msgspec.json.encode(manifest), indent=1) + b"\n")
