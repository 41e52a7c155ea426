"""Reading a folder of trees."""

import os
from collections.abc import Iterator

from step_datagen.corpus.inputs import find_inputs
from step_datagen.corpus.units import UnitReader, cut_files
from step_datagen.errors import StepError
from step_datagen.forest.conllu import read_forest
from step_datagen.formats.manifest import TreesManifest, read_manifest
from step_datagen.formats.shards import TreeShard, read_shard
from step_datagen.settings import ParseSettings
from step_datagen.storage.folder import Folder
from step_datagen.storage.paths import Paths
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
            yield from read_shard(self._folder, record, TreeShard).forest().trees()


def read_trees(inputs: Paths) -> Iterator[Tree]:
    """The trees of folders that `parse` wrote, then those of CoNLL-U files, one at a time."""
    parsed, files = find_inputs(inputs, None)
    for file in files:
        if file.format != "conllu":
            raise StepError(f"{file.url} is text. Run step-datagen parse on it first.")
    for trees in parsed:
        yield from Trees(trees.folder.url)
    reader = UnitReader()
    for unit in cut_files(files, ParseSettings()):
        yield from read_forest(unit, reader.read(unit)).trees()
