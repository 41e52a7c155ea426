"""`Sentences`: the trees that `generate` would use, for transforming them on the fly."""

import os
from collections.abc import Sequence
from hashlib import sha256
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from msgspec.structs import asdict

from step_datagen.console.flags import convert, validate
from step_datagen.console.progress import with_progress
from step_datagen.corpus.inputs import TreeFolder, find_inputs
from step_datagen.corpus.units import TreeUnit, cut_trees
from step_datagen.errors import StepError
from step_datagen.forest.forest import Forest
from step_datagen.formats.counts import UNKNOWN_TOKENS, Counts
from step_datagen.formats.manifest import SPLITS
from step_datagen.generation import with_defaults
from step_datagen.inspection.quality import warn_about
from step_datagen.jobs.repeats import mark_repeats
from step_datagen.jobs.workers import InProcess
from step_datagen.objectives.from_trees import choose_operations, longest_target, usable_sentences
from step_datagen.objectives.splits import split_of
from step_datagen.parsing import parse, require_documents
from step_datagen.settings import GenerateSettings, ParseSettings
from step_datagen.storage.finished import make_once, needs_no_input
from step_datagen.storage.folder import Folder
from step_datagen.storage.paths import Paths, one_or_many
from step_datagen.tokens.text_encoder import TextEncoder
from step_datagen.tokens.word_cache import WordCache
from treeops import Tree


class Sentences:
    """The sentences of `inputs` that `generate` would use, by shard and split.

    Inputs that are files are first parsed into the folder `parse_to`, as by `parse`. An `encoder`
    takes the place of the settings' tokenizer. Nothing in the folder `out` is taken for input.
    """

    def __init__(
        self,
        inputs: Paths,
        settings: GenerateSettings,
        parse_to: str | os.PathLike[str],
        encoder: TextEncoder | None = None,
        *,
        out: str | os.PathLike[str] | None = None,
    ) -> None:
        self.settings = settings = with_defaults(validate(settings))
        if settings.objective == "denoise":
            raise StepError("denoising does not transform trees. Generate it, and pass --denoise.")
        self.encoder = encoder or TextEncoder(settings.tokenizer)
        self.operations = choose_operations(settings, self.encoder)
        of_parsing = convert(asdict(settings), ParseSettings)
        parsed = _tree_folders(inputs, of_parsing, parse_to, Folder(out or parse_to))
        self.relations = tuple(sorted({r for t in parsed for r in t.manifest.counts.relations}))
        self._units = list(cut_trees(parsed, settings.max_sentences))
        if settings.deduplicate:
            with TemporaryDirectory() as work:
                self._units = mark_repeats(self._units, InProcess(), Folder(work))
        self._words = WordCache(self.encoder)
        self.counts = Counts()
        """What was skipped, and why."""
        self.longest_source = 0
        """The most tokens of a sentence, without end-of-sequence."""
        self.longest_target = 0
        """The most tokens of a target, likewise."""
        self._sizes: list[dict[str, int]] = []
        for unit in with_progress(self._units, "count", "shard", len(self._units)):
            splits = self._splits(forest := unit.read(), unit, self.counts)
            used = forest.take(splits != "")
            self.longest_target = longest_target(
                used, self._words, settings, self.operations, self.longest_target
            )
            self._sizes.append({name: int((splits == name).sum()) for name in SPLITS})
        warn_about(self.counts)

    @property
    def fingerprint(self) -> str:
        """A hash of the trees, and of the settings that decide how they are transformed."""
        settings, trees = self.settings, [(unit.shard.sha256, unit.limit) for unit in self._units]
        chosen = settings.objective, settings.dialect, settings.held_out
        lengths = settings.min_words, settings.max_words
        limits = settings.max_source_tokens, settings.max_target_tokens, settings.deduplicate
        operations = [(operation.name, operation.template) for operation in self.operations]
        return sha256(repr((trees, chosen, lengths, limits, operations)).encode()).hexdigest()

    def shard_counts(self, split: str) -> list[int]:
        """How many sentences of `split` each shard has."""
        return [sizes[split] for sizes in self._sizes]

    def read_shard(self, index: int, split: str) -> Sequence[Tree]:
        """One shard's sentences. They stay packed until one is asked for."""
        forest = self._units[index].read(whole=True)
        return forest.take(self._splits(forest, self._units[index], Counts()) == split)

    def _splits(self, forest: Forest, unit: TreeUnit, counts: Counts) -> Any:
        """Each sentence's split, or an empty name if it is skipped."""
        table = self._words.table(forest.strings)
        usable = usable_sentences(forest, unit, table, self.settings, counts)
        kept = forest.take(usable)
        counts.words += len(kept.forms)
        counts.note(f"{UNKNOWN_TOKENS}sentences", int(table.unknown[kept.forms].sum()))
        longest = table.count_tokens(kept.forms, kept.lengths).max(initial=0)
        self.longest_source = max(self.longest_source, int(longest))
        splits = np.zeros(len(forest), "U5")
        splits[usable] = [split_of(f, self.settings.held_out) for f in kept.texts(kept.forms)]
        return splits


def _tree_folders(
    inputs: Paths, settings: ParseSettings, out: str | os.PathLike[str], no_input: Folder
) -> list[TreeFolder]:
    """The inputs that are parsed already, and then `out` with the trees of the others."""
    inputs = one_or_many(inputs)
    if needs_no_input(out, inputs, settings):
        return find_inputs(out, None)[0]
    parsed, files = find_inputs(inputs, settings.input_format, no_input)
    if parsed:
        require_documents(settings, parsed[0].folder)
    if not files:
        return parsed
    urls = [file.url for file in files]
    # With parsed folders among the inputs, `out` alone does not stand for them all.
    make_once(out, urls if parsed else inputs, settings, lambda: parse(urls, out, settings))
    return parsed + find_inputs(out, None)[0]
