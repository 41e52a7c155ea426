"""`Sentences`: the trees that `generate` would use, for transforming them on the fly."""

import os
from collections.abc import Iterator
from hashlib import sha256
from tempfile import TemporaryDirectory

import numpy as np
from msgspec import Struct, field
from msgspec.structs import asdict

from step_datagen.console.flags import convert, validate
from step_datagen.console.progress import with_progress
from step_datagen.corpus.inputs import TreeFolder, find_inputs
from step_datagen.corpus.units import cut_trees
from step_datagen.errors import StepError
from step_datagen.forest.forest import Forest
from step_datagen.formats.counts import UNKNOWN_TOKENS, Counts
from step_datagen.formats.manifest import SPLITS, split_number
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
from step_datagen.storage.result_cache import cached
from step_datagen.tokens.text_encoder import TextEncoder
from step_datagen.tokens.word_cache import WordCache
from treeops import Tree

_COUNT_VERSION = 1
"""Raise it when `_count` would give another result, so that none is taken from the cache."""
_SKIPPED = len(SPLITS)


class _Count(Struct):
    """What one pass over the corpus finds."""

    counts: Counts = field(default_factory=Counts)
    longest_source: int = 0
    longest_target: int = 0
    splits: list[bytes] = []
    """For each shard and each of its sentences, the position in `SPLITS`, or `_SKIPPED`."""


class Sentences:
    """The sentences of `inputs` that `generate` would use, by shard and split.

    Inputs that are files are first parsed into the folder `parse_to`, as by `parse`. An `encoder`
    takes the place of the settings' tokenizer. Nothing in the folder `out` is taken for input.
    The sentences are counted once, and the counts are kept under `$STEP_CACHE`.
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
        parse_settings = convert(asdict(settings), ParseSettings)
        parsed = _tree_folders(inputs, parse_settings, parse_to, Folder(out or parse_to))
        self.relations = tuple(sorted({r for t in parsed for r in t.manifest.counts.relations}))
        self._units = list(cut_trees(parsed, settings.max_sentences))

        tokenizer = self.encoder.to_json(), self.encoder.eos_id
        key = _COUNT_VERSION, self.fingerprint, settings.per_sentence, tokenizer
        count = cached("sentences", key, _Count, self._count)
        self._splits = count.splits
        self.counts = count.counts
        """What was skipped, and why."""
        self.longest_source = count.longest_source
        """The most tokens of a sentence, without end-of-sequence."""
        self.longest_target = count.longest_target
        """The most tokens of a target, likewise."""
        warn_about(self.counts)

    @property
    def fingerprint(self) -> str:
        """A hash of the trees, and of the settings that decide how they are transformed."""
        settings = self.settings
        trees = [(unit.shard.sha256, unit.limit) for unit in self._units]
        chosen = settings.objective, settings.dialect, settings.held_out
        lengths = settings.min_words, settings.max_words
        limits = settings.max_source_tokens, settings.max_target_tokens, settings.deduplicate
        operations = [(operation.name, operation.template) for operation in self.operations]
        return sha256(repr((trees, chosen, lengths, limits, operations)).encode()).hexdigest()

    def shard_counts(self, split: str) -> list[int]:
        """How many sentences of `split` each shard has."""
        return [splits.count(split_number(split)) for splits in self._splits]

    def read(self, split: str) -> Iterator[Tree]:
        """The sentences of one split, in the order of the input."""
        for index, count in enumerate(self.shard_counts(split)):
            if count:
                yield from self.read_shard(index, split).trees()

    def read_shard(self, index: int, split: str) -> Forest:
        """One shard's sentences. They stay packed until one is asked for."""
        chosen = np.frombuffer(self._splits[index], np.uint8) == split_number(split)
        return self._units[index].read(whole=True).take(chosen)

    def _count(self) -> _Count:
        settings = self.settings
        units = self._units
        if settings.deduplicate:
            with TemporaryDirectory() as work:
                units = mark_repeats(units, InProcess(), Folder(work))
        words = WordCache(self.encoder)
        count = _Count()
        for unit in with_progress(units, "count", "shard", len(units)):
            forest = unit.read()
            table = words.table(forest.strings)
            usable = usable_sentences(forest, unit, table, settings, count.counts)
            kept = forest.take(usable)
            count.counts.words += len(kept.forms)
            count.counts.note(f"{UNKNOWN_TOKENS}sentences", int(table.unknown[kept.forms].sum()))
            source_lengths = table.count_tokens(kept.forms, kept.lengths)
            count.longest_source = max(count.longest_source, int(source_lengths.max(initial=0)))
            count.longest_target = longest_target(
                kept, words, settings, self.operations, count.longest_target
            )
            splits = np.full(len(forest), _SKIPPED, np.uint8)
            texts = kept.texts(kept.forms)
            splits[usable] = [split_number(split_of(forms, settings.held_out)) for forms in texts]
            count.splits.append(splits.tobytes())
        return count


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
