"""`read_trees`: the trees of parsed folders and CoNLL-U files."""

from collections.abc import Iterator

from step_datagen.corpus.file_units import cut_files
from step_datagen.corpus.inputs import find_inputs
from step_datagen.corpus.units import UnitReader
from step_datagen.errors import StepError
from step_datagen.formats.trees import Trees
from step_datagen.settings import ParseSettings
from step_datagen.storage.paths import Paths
from treeops import Tree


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
        yield from unit.conllu_forest(reader.read(unit)).trees()
