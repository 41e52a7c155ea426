"""The objectives that are made from trees: step, simple-step and dep-parse."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from random import Random

from step_datagen.counts import Counts
from step_datagen.errors import StepError
from step_datagen.folder import Folder
from step_datagen.held_out import split_of
from step_datagen.recursion import KINDS, depths
from step_datagen.settings import GenerateSettings
from step_datagen.shards import InstanceShard, TreeShard, read_shard
from step_datagen.tokenizer import Tokenizer
from step_datagen.units import TreeUnit
from step_datagen.word_cache import WordCache
from treeops import (
    Evaluator,
    Operation,
    RuleSampler,
    Tree,
    linearize,
    operations,
    parse_rules,
    read_operations,
    unfold,
)

MOST_SOURCE_TOKENS = 90
STEP_TARGET_LIMIT = 180

_SAMPLES_IN_A_SHARD = 4
_SAMPLE_WORDS = range(4, 16)

# An instance's target, its rules, and its sentinel if it has one.
_Draw = tuple[bytes, dict[str, str], int | None]


def choose_operations(settings: GenerateSettings, tokenizer: Tokenizer) -> tuple[Operation, ...]:
    """The operations to draw from, in id order."""
    if settings.objective in ("dep-parse", "denoise"):
        return ()
    own = read_operations(settings.operations_file) if settings.operations_file else ()
    known = operations(settings.dialect) + own
    if settings.operation:
        names = {parse_rules([f"any={name}"], known)["any"] for name in settings.operation}
        known = tuple(operation for operation in known if operation.name in names)
    elif settings.objective == "simple-step":  # ignore-dep everywhere would leave one word.
        known = tuple(operation for operation in known if operation.name != "ignore-dep")
    if settings.objective == "simple-step" and len(known) > len(tokenizer.sentinel_ids):
        raise StepError(
            f"simple-step names each operation by a sentinel token, and the tokenizer has only "
            f"{len(tokenizer.sentinel_ids)} for {len(known)} operations. Use fewer."
        )
    for operation in known:
        words = WordCache(tokenizer)
        Evaluator(words.__getitem__, b"".join, [operation])  # Encodes the literal words.
        if words.inexact:
            raise StepError(
                f"the operation {operation.name} has the word {min(words.inexact)!r}, which the "
                "tokenizer cannot spell, so no model could write it. Use another word."
            )
    return known


@dataclass
class TreeInstanceMaker:
    settings: GenerateSettings
    tokenizer: Tokenizer
    operations: Sequence[Operation]
    relations: Sequence[str]

    def __call__(self, unit: TreeUnit) -> tuple[InstanceShard, Counts]:
        trees = read_shard(Folder(unit.url), unit.shard, TreeShard)
        words = self._words
        words.prepare(chain(trees.forms, trees.lemmas, self.relations))
        draw = self._drawing(f"{self.settings.seed}/{unit.name}")
        shard, counts = InstanceShard(id_bytes=words.id_bytes), Counts()
        relations: list[str] = []
        all_depths = []
        for tree in islice(trees.trees(), unit.limit):
            source = b"".join(map(words.__getitem__, tree.forms))
            exact = words.inexact.isdisjoint(tree.forms + tree.lemmas + tree.relations)
            if reason := self._reason_to_skip(tree, source, exact):
                counts.skip(f"sentence: {reason}")
                continue
            self._add(shard, counts, tree, source, draw(tree), exact)
            relations += tree.relations
            all_depths.append(depths(tree))
        counts.sentences, counts.words = len(all_depths), len(relations)
        counts.instances = len(shard.target_lengths)
        counts.relations = dict(Counter(relations))
        shard.depths = {
            kind: dict(Counter(depth[n] for depth in all_depths)) for n, kind in enumerate(KINDS)
        }
        return shard, counts

    @cached_property
    def _words(self) -> WordCache:
        return WordCache(self.tokenizer)

    @cached_property
    def _text_evaluator(self) -> Evaluator[str]:
        return Evaluator(str, " ".join, self.operations)

    @cached_property
    def _id_of(self) -> tuple[Callable[[str], int], Callable[[str], int]]:
        relations = {relation: n for n, relation in enumerate(self.relations)}
        names = {operation.name: n for n, operation in enumerate(self.operations)}
        return relations.__getitem__, names.__getitem__

    def _drawing(self, seed: str) -> Callable[[Tree], list[_Draw]]:
        encode, sentinels = self._words.__getitem__, self.tokenizer.sentinel_ids
        if self.settings.objective == "dep-parse":
            return lambda tree: [(b"".join(map(encode, linearize(tree))), {}, sentinels[0])]
        evaluate = Evaluator(encode, b"".join, self.operations).evaluate
        sample = RuleSampler(self.relations, seed, self.settings.dialect, self.operations).sample
        random = Random(seed).random
        times = range(self.settings.per_sentence or 2)

        def step(tree: Tree) -> list[_Draw]:
            unfolded = unfold(tree)
            return [(evaluate(unfolded, rules := sample(tree)), rules, None) for _ in times]

        def simple_step(tree: Tree) -> list[_Draw]:
            unfolded = unfold(tree)
            draws: list[_Draw] = []
            for _ in times:
                number = int(random() * len(self.operations))
                rules = dict.fromkeys(tree.relations, self.operations[number].name)
                draws.append((evaluate(unfolded, rules), rules, sentinels[number]))
            return draws

        return step if self.settings.objective == "step" else simple_step

    def _reason_to_skip(self, tree: Tree, source: bytes, exact: bool) -> str | None:
        settings, words, length = self.settings, self._words, len(tree.forms)
        if settings.min_words and length < settings.min_words:
            return f"under {settings.min_words} words"
        if settings.max_words and length > settings.max_words:
            return f"over {settings.max_words} words"
        if not exact and not words.control.isdisjoint(tree.forms + tree.lemmas + tree.relations):
            return "spells a control token"
        if max(length, len(source) // words.id_bytes) > MOST_SOURCE_TOKENS:
            return f"source over {MOST_SOURCE_TOKENS} tokens"
        return None if source else "no tokens"

    def _add(
        self,
        shard: InstanceShard,
        counts: Counts,
        tree: Tree,
        source: bytes,
        draws: list[_Draw],
        exact: bool,
    ) -> None:
        relation_id, operation_id = self._id_of
        first = len(shard.target_lengths)
        for target, rules, sentinel in draws:
            if sentinel is not None:
                shard.sentinels.append(sentinel)
            elif len(target) < STEP_TARGET_LIMIT * shard.id_bytes:
                shard.rule_counts.append(len(rules))
                shard.rule_relations += map(relation_id, rules)
                shard.rule_operations += map(operation_id, rules.values())
            else:
                counts.skip(f"instance: target of {STEP_TARGET_LIMIT} tokens or more")
                continue
            if not exact:
                shard.target_texts[len(shard.target_lengths)] = self._target_text(tree, rules)
            shard.add_target(target)
        added = len(shard.target_lengths) - first
        if not added:
            return
        if not exact:
            shard.source_texts[len(shard.source_lengths)] = " ".join(tree.forms)
            unknown = sum(self._words.unknown.get(form, 0) for form in tree.forms)
            counts.note("unknown tokens in the sources", unknown)
        shard.add_source(source, split_of(tree.forms, self.settings.held_out), added)
        if len(shard.sample_instances) < _SAMPLES_IN_A_SHARD and len(tree) in _SAMPLE_WORDS:
            shard.sample_trees.add(tree)
            shard.sample_instances.append(first)

    def _target_text(self, tree: Tree, rules: dict[str, str]) -> str:
        if self.settings.objective == "dep-parse":
            return " ".join(linearize(tree))
        return self._text_evaluator.evaluate(unfold(tree), rules)
