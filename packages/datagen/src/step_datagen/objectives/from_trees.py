"""The objectives that are made from trees: step, simple-step and dep-parse."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from step_datagen.corpus.units import TreeUnit
from step_datagen.errors import StepError
from step_datagen.forest.evaluation import SITUATIONS, ForestEvaluator
from step_datagen.forest.forest import Forest
from step_datagen.forest.ragged import Array, row_sums, starts_of
from step_datagen.forest.recursion import depth_counts
from step_datagen.forest.sampling import NO_RULE, below, columns_needed, random_rows, sample_rules
from step_datagen.formats.counts import UNKNOWN_TOKENS, Counts, add_by_length
from step_datagen.formats.manifest import SPLITS
from step_datagen.formats.shards import InstanceShard, TreeShard, sample_sentences
from step_datagen.objectives.splits import split_of
from step_datagen.objectives.transforming import LINEARIZE, TreeTransformer
from step_datagen.settings import GenerateSettings
from step_datagen.tokens.escaping import escape_word, survives
from step_datagen.tokens.text_encoder import TextEncoder
from step_datagen.tokens.word_cache import WordCache, WordTable, id_bytes_of
from treeops import Operation, operations, parse_rules, read_operations

_INSTANCES_AT_ONCE = 2048  # Their arrays stay in the processor's cache.


def choose_operations(settings: GenerateSettings, tokenizer: TextEncoder) -> tuple[Operation, ...]:
    """The operations to draw from, in id order."""
    if settings.objective in ("dep-parse", "denoise"):
        return ()
    custom = read_operations(settings.operations_file) if settings.operations_file else ()
    known = operations(settings.dialect) + custom
    if settings.operation:
        names = {parse_rules([f"any={name}"], known)["any"] for name in settings.operation}
        known = tuple(operation for operation in known if operation.name in names)
    elif settings.objective == "simple-step":  # ignore-dep everywhere would leave one word.
        known = tuple(operation for operation in known if operation.name != "ignore-dep")
    if settings.objective == "simple-step" and len(known) > len(tokenizer.sentinel_ids) > 0:
        raise StepError(
            f"simple-step names each operation by a sentinel token, and the tokenizer has only "
            f"{len(tokenizer.sentinel_ids)} for {len(known)} operations. Use fewer."
        )
    for operation in known:
        for word in ForestEvaluator([operation]).literals:
            if not survives(escape_word(word, tokenizer), tokenizer):
                raise StepError(
                    f"the operation {operation.name} has the word {word!r}, which the tokenizer "
                    "cannot spell even with escapes, so no model could write it. Use another word."
                )
    return known


def task_names(
    settings: GenerateSettings, tokenizer: TextEncoder, operations: Sequence[Operation]
) -> list[list[int]]:
    """The ids that start a baseline's sources, for a tokenizer without sentinels."""
    if tokenizer.sentinel_ids or settings.objective not in ("simple-step", "dep-parse"):
        return []
    named = [tokenizer.task_ids(number, o.name) for number, o in enumerate(operations)]
    return named or [tokenizer.task_ids()]


def usable_sentences(
    forest: Forest, unit: TreeUnit, table: WordTable, settings: GenerateSettings, counts: Counts
) -> Array:
    """Which sentences are used. They are the same for all three objectives."""
    fewest = settings.min_words
    most = settings.max_words
    lengths = forest.lengths
    tokens = table.count_tokens(forest.forms, lengths)
    control = table.control[forest.forms] | table.control[forest.lemmas]
    control |= table.control[forest.relations]
    usable = np.ones(len(forest), bool)
    times = settings.per_sentence or 1
    too_long = f"source over {settings.max_source_tokens} tokens"
    unusable_by_reason = {
        f"under {fewest} words": lengths < (fewest or 0),
        f"over {most} words": lengths > (most or np.inf),
        "spells a control token": row_sums(control, lengths) > 0,
        "a repeat": unit.is_repeat(len(forest)),
        too_long: np.maximum(tokens, lengths) > settings.max_source_tokens,
        "no tokens": tokens == 0,
    }
    for reason, unusable in unusable_by_reason.items():
        counts.skip(f"sentence: {reason}", int((usable & unusable).sum()))
        if reason == too_long:
            add_by_length(counts.tried_by_length, lengths[usable], times)
            add_by_length(counts.lost_by_length, lengths[usable & unusable], times)
        usable &= ~unusable
    return usable


def longest_target(
    forest: Forest,
    words: WordCache,
    settings: GenerateSettings,
    operations: Sequence[Operation],
    so_far: int,
) -> int:
    """The most tokens of a target of these sentences, or `so_far` if that is more.

    Only `step` has a limit, within which it can always copy the sentence.
    """
    if settings.objective == "step":
        sources = words.table(forest.strings).count_tokens(forest.forms, forest.lengths)
        return max(so_far, settings.max_target_tokens, int(sources.max(initial=0)))
    for operation in operations or [LINEARIZE]:
        evaluator = ForestEvaluator([operation])
        literals = [escape_word(word, words.tokenizer) for word in evaluator.literals]
        table = words.table(forest.strings + literals)._replace(
            texts=forest.strings + evaluator.literals
        )
        # Evaluating is slow, and few sentences can break the record.
        tried = forest.take(_most_tokens(forest, table, operation) > so_far)
        if len(tried):
            target = evaluator.evaluate(tried, np.zeros_like(tried.heads), not operations)
            so_far = max(so_far, int(table.count_tokens(*target).max()))
    return so_far


def _most_tokens(forest: Forest, table: WordTable, operation: Operation) -> Array:
    """An upper bound for each sentence, were every word attached by the longest variant."""
    tokens: dict[str, Array | int] = {
        "{head}": 0,
        "{dep}": 0,
        "{label}": table.lengths[forest.relations],
        "{head.lemma}": table.lengths[forest.lemmas[forest.parents]],
        "{dep.lemma}": table.lengths[forest.lemmas],
    }
    literals = slice(len(forest.strings), None)
    tokens |= zip(table.texts[literals], table.lengths[literals].tolist(), strict=True)
    added = np.zeros_like(forest.heads)
    for variant in {operation.pieces(**situation) for situation in SITUATIONS}:
        added = np.maximum(added, sum(tokens[piece] for piece in variant))
    return row_sums(table.lengths[forest.forms] + added, forest.lengths)


class _Draws(NamedTuple):
    operation_of: Array
    """For each word of each instance."""
    rules: Array | None = None
    tasks: Array | None = None


@dataclass
class TreeInstanceMaker:
    settings: GenerateSettings
    tokenizer: TextEncoder
    operations: Sequence[Operation]
    relations: Sequence[str]

    def __call__(self, unit: TreeUnit) -> tuple[InstanceShard, Counts]:
        forest = unit.read()
        table = self._transformer.table(forest)
        shard = InstanceShard(id_bytes=id_bytes_of(self.tokenizer))
        counts = Counts()
        usable = usable_sentences(forest, unit, table, self.settings, counts)

        relation_ids = np.zeros(len(forest.strings), int)
        for position in np.flatnonzero(np.bincount(forest.relations)):
            relation_ids[position] = self.relations.index(forest.strings[position])
        times = self.settings.per_sentence or 1
        columns = columns_needed(len(self.relations))
        at_once = _INSTANCES_AT_ONCE // times
        group_sizes = np.zeros(len(forest), int)
        for first in range(0, len(forest), at_once):
            chosen = np.repeat(usable[first : first + at_once], times)
            bits = random_rows(
                self.settings.seed, (unit.first_sentence + first) * times, len(chosen), columns
            )
            sentences = first + np.flatnonzero(chosen) // times
            copies = forest.take(sentences)
            draws = self._draw(copies, relation_ids[copies.relations], bits[chosen])
            kept = self._add_targets(shard, copies, draws, table)
            limit = self.settings.max_target_tokens + 1
            counts.skip(f"instance: target of {limit} tokens or more", int((~kept).sum()))
            add_by_length(counts.lost_by_length, copies.lengths[~kept])
            np.add.at(group_sizes, sentences[kept], 1)
        self._add_sources(shard, forest.take(group_sizes > 0), group_sizes[group_sizes > 0], table)

        forest = forest.take(usable)
        shard.depths = depth_counts(forest)
        counts.sentences = len(forest)
        counts.words = len(forest.forms)
        counts.instances = len(shard.target_lengths)
        counts.relations = forest.counts_of(forest.relations)
        counts.note(f"{UNKNOWN_TOKENS}sentences", int(table.unknown[forest.forms].sum()))
        return shard, counts

    @cached_property
    def _transformer(self) -> TreeTransformer:
        linearize = self.settings.objective == "dep-parse"
        return TreeTransformer(self.tokenizer, self.operations, linearize=linearize)

    def _draw(self, forest: Forest, relations: Array, bits: Array) -> _Draws:
        if self.settings.objective != "step":
            choices = below(bits[:, 0], max(1, len(self.operations)))
            return _Draws(choices[forest.sentence_of], tasks=choices)
        present = np.zeros((len(forest), len(self.relations)), bool)
        present[forest.sentence_of, relations] = True
        rules = sample_rules(present, bits, len(self.operations), self.settings.dialect)
        ruled = rules[forest.sentence_of, relations]
        return _Draws(np.where(ruled == NO_RULE, len(self.operations), ruled), rules=rules)

    def _add_targets(
        self, shard: InstanceShard, forest: Forest, draws: _Draws, table: WordTable
    ) -> Array:
        """Add one instance for each tree, unless it is too long, and say which were added."""
        words, lengths = self._transformer.outputs(forest, draws.operation_of)
        tokens = table.count_tokens(words, lengths)
        kept = np.ones(len(forest), bool)
        if draws.tasks is not None and self.tokenizer.sentinel_ids:
            shard.sentinels += np.array(self.tokenizer.sentinel_ids)[draws.tasks].tolist()
        elif draws.tasks is not None:
            shard.named_tasks = [*(shard.named_tasks or ()), *draws.tasks.tolist()]
        if draws.rules is not None:
            kept = tokens <= self.settings.max_target_tokens
            words = words[np.repeat(kept, lengths)]
            lengths = lengths[kept]
            tokens = tokens[kept]
            rules = draws.rules[kept]
            given = rules != NO_RULE
            shard.rule_counts += given.sum(axis=1).tolist()
            shard.rule_relations += np.nonzero(given)[1].tolist()
            shard.rule_operations += rules[given].tolist()
        shard.target_texts |= _inexact_texts(words, lengths, table, len(shard.target_lengths))
        shard.targets += table.encode(words, lengths).tobytes()
        shard.target_lengths += tokens.tolist()
        return kept

    def _add_sources(
        self, shard: InstanceShard, forest: Forest, group_sizes: Array, table: WordTable
    ) -> None:
        shard.sources += table.encode(forest.forms, forest.lengths).tobytes()
        shard.source_lengths = table.count_tokens(forest.forms, forest.lengths).tolist()
        shard.source_texts = _inexact_texts(forest.forms, forest.lengths, table, 0)
        shard.group_sizes = group_sizes.tolist()
        share = self.settings.held_out
        shard.splits = [
            SPLITS.index(split_of(forms, share)) for forms in forest.texts(forest.forms)
        ]
        samples = sample_sentences(forest)
        shard.sample_trees = TreeShard.of(Forest.of_trees(forest.take(samples).trees()))
        shard.sample_instances = starts_of(group_sizes)[samples].tolist()


def _inexact_texts(words: Array, lengths: Array, table: WordTable, first: int) -> dict[int, str]:
    """The text of each row of words that its tokens do not spell, numbered from `first`."""
    ends = np.cumsum(lengths)
    rows = np.unique(np.searchsorted(ends, np.flatnonzero(table.inexact[words]), side="right"))
    return {
        first + row: " ".join(
            table.texts[word] for word in words[ends[row] - lengths[row] : ends[row]]
        )
        for row in rows.tolist()
    }
