"""The manifest: written last, it says that a folder is complete and what is in it."""

from hashlib import sha256
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from step_datagen.counts import Counts
from step_datagen.errors import StepError
from step_datagen.folder import Folder
from step_datagen.settings import GenerateSettings, ParseSettings

MANIFEST = "manifest.json"
WORK = "work"
"""The subfolder of a job in progress."""
VERSION = 1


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


class TokenizerRecord(Struct, frozen=True):
    fingerprint: str
    eos_id: int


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


class _Header(Struct):
    format: Literal["step-trees", "step-instances"]
    version: int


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
    try:
        version = msgspec.json.decode(data, type=_Header).version
        if version > VERSION:
            raise StepError(
                f"{folder} has format version {version}, and this release reads up to {VERSION}. "
                "Upgrade step-datagen."
            )
        manifest: Manifest = msgspec.json.decode(data, type=Manifest)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise StepError(f"{folder}/{name} is not a manifest of step-datagen: {error}") from None
    return manifest


def write_manifest(folder: Folder, manifest: Manifest, name: str = MANIFEST) -> None:
    folder.write(name, msgspec.json.format(msgspec.json.encode(manifest), indent=1) + b"\n")
