"""Reading a folder of trees."""

import os
from collections.abc import Iterator

from step_datagen.errors import StepError
from step_datagen.formats.manifest import TreesManifest, read_manifest
from step_datagen.formats.shards import TreeShard, read_shard
from step_datagen.storage.folder import Folder
from treeops import Tree


class Trees:
    """The trees in a folder that `parse` wrote, in the order of its input."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = Folder(folder)
        manifest = read_manifest(self._folder)
        if not isinstance(manifest, TreesManifest):
            raise StepError(f"{self._folder} holds instances. Name a folder that parse wrote.")
        self._manifest = manifest
        self.counts = manifest.counts

    def __len__(self) -> int:
        return self.counts.sentences

    def __iter__(self) -> Iterator[Tree]:
        for record in self._manifest.shards:
            yield from read_shard(self._folder, record, TreeShard).forest(whole=True).trees()
