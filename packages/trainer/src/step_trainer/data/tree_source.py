"""`pretrain --trees`: a source of batches that transforms trees as they are needed."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from random import Random
from typing import NamedTuple

from step_datagen import BareTree, Forest, Sentences, StepError, split_of
from step_datagen.storage import ShuffledShards
from step_trainer.data.curriculum import Curriculum
from step_trainer.data.editing import EditedTree, TreeEditor
from step_trainer.data.examples import AuxLabels, EncodedExample
from step_trainer.data.sources import steps_at_once
from step_trainer.data.tree_examples import ExampleMaker, Rules
from treeops import EDITS, MOST_EDITED_WORDS, TAG_PATTERNS, RuleSampler


class _Draw(NamedTuple):
    """All that decides one example."""

    tree: BareTree
    edited: EditedTree | None
    """If this makes a usable example, no transformation is drawn."""
    seed: str
    idle_rule_share: float = 1.0
    with_target: bool = True


class TreeSource:
    """A `BatchSource`. Each time that a sentence comes up, it gets new rules."""

    def __init__(
        self, sentences: Sentences, batch_size: int, seed: int, edit_share: float = 0.0
    ) -> None:
        self._sentences = sentences
        settings = sentences.settings
        self._settings = settings
        self._seed = seed
        self._edit_share = edit_share
        self.tag_patterns = tuple(TAG_PATTERNS) if edit_share else ()
        self.edits = tuple(EDITS) if edit_share else ()

        names = [operation.name for operation in sentences.operations]
        if taken := [name for name in names if name in self.edits]:
            raise StepError(f"an edit has the name {taken[0]!r}. Rename your operation.")
        encoder = sentences.encoder
        relations = sentences.relations
        operations = sentences.operations
        self._maker = ExampleMaker(settings.objective, encoder, relations, operations, self.edits)
        patterns = relations + self.tag_patterns
        self._editor = TreeEditor(
            self._maker.transformer, encoder.eos_id, patterns, [*names, *self.edits]
        )
        if settings.objective == "step":
            self._sampler = RuleSampler(relations, 0, settings.dialect, operations)

        counts = sentences.shard_counts("train")
        self._order = ShuffledShards(counts, self._training_sentences, batch_size, [seed, 0])
        self._made: dict[tuple[int, Curriculum | None], list[EncodedExample]] = {}
        self.batch_size = batch_size
        self.fingerprint = sentences.fingerprint
        instances_per_epoch = sum(counts) * (settings.per_sentence or 1)
        self.steps_per_epoch = math.ceil(instances_per_epoch / batch_size)
        self.longest = (
            self._longest_prefix() + sentences.longest_source + 1,
            sentences.longest_target + 1,
        )
        self.curriculum: Curriculum | None = None

    def batch(self, step: int) -> list[EncodedExample]:
        """The next steps' batches are made along with it, and kept until they are asked for."""
        size = self.batch_size
        curriculum = self.curriculum
        if (step, curriculum) not in self._made:
            steps = range(step, step + steps_at_once(size))
            draws = [draw for each in steps for draw in self._draws(each)]
            with_aux_labels = curriculum is not None and curriculum.with_aux_labels
            examples = self._examples(draws, with_aux_labels)
            self._made = {
                (each, curriculum): examples[number * size : (number + 1) * size]
                for number, each in enumerate(steps)
            }
        return self._made.pop((step, curriculum))

    def sample(self, split: str, most: int, held_out: float) -> list[EncodedExample]:
        """Examples of the full sampler, spread evenly over a split. They ignore the run's seed.

        Those are left out that are in another split if only the share `held_out` is held out.
        """
        counts = self._sentences.shard_counts(split)
        total = sum(counts)
        starts = list(accumulate(counts, initial=0))
        # A small split repeats its sentences, with other rules.
        wanted = most if total and self._settings.objective == "step" else min(most, total)
        places = ((number, number * total // wanted) for number in range(wanted))
        draws = []
        for index, in_shard in groupby(places, lambda pair: bisect_right(starts, pair[1]) - 1):
            shard = self._sentences.read_shard(index, split)
            for number, place in in_shard:
                sentence = place - starts[index]
                if split_of(shard[sentence].forms, held_out) == split:
                    seed = f"{split} {number}"
                    draws.append(_Draw(*self._trees(shard, sentence, seed), seed))
        return self._examples(draws, with_aux_labels=False)

    def _training_sentences(self, index: int) -> list[tuple[Forest, int]]:
        shard = self._sentences.read_shard(index, "train")
        return [(shard, sentence) for sentence in range(len(shard))]

    def _longest_prefix(self) -> int:
        """The most positions before a sentence: its rules, or the name of a baseline's task."""
        if self._settings.objective == "step":
            return RuleSampler.MOST_RULES
        tasks = [{"all": operation.name} for operation in self._sentences.operations]
        return max(len(self._maker.task_ids(task)) for task in tasks or [{}])

    def _draws(self, step: int) -> Iterator[_Draw]:
        idle_rule_share = self.curriculum.idle_rule_share(step) if self.curriculum else 1.0
        with_target = self.curriculum is None or step > self.curriculum.encoder_only_steps
        for number in range((step - 1) * self.batch_size, step * self.batch_size):
            seed = f"{self._seed} {number}"
            trees = self._trees(*self._order.item(number), seed)
            yield _Draw(*trees, seed, idle_rule_share, with_target)

    def _trees(self, shard: Forest, number: int, seed: str) -> tuple[BareTree, EditedTree | None]:
        """A shard's tree and, for `edit_share` of the seeds, what edit rules make of it."""
        tree = shard.bare_tree(number)
        if self._edit_share and len(tree.heads) <= MOST_EDITED_WORDS:
            random = Random(f"edit {seed}")
            if random.random() < self._edit_share:
                return tree, self._editor.edit(shard[number], random)
        return tree, None

    def _examples(self, draws: Sequence[_Draw], with_aux_labels: bool) -> list[EncodedExample]:
        edited = {number: draw.edited for number, draw in enumerate(draws) if draw.edited}
        of_edits = self._editor.examples([*edited.values()], with_aux_labels)
        examples = {
            number: example
            for number, example in zip(edited, of_edits, strict=True)
            if self._is_usable(example)
        }

        # Rules are drawn until the target is short enough. One for the root alone always is.
        attempt = 0
        while missing := [number for number in range(len(draws)) if number not in examples]:
            forest = Forest.of_bare_trees([draws[number].tree for number in missing])
            rules = [self._rules(draws[number], attempt) for number in missing]
            transformed = self._maker.examples(forest, rules, with_aux_labels)
            for number, example in zip(missing, transformed, strict=True):
                if len(example.target_ids) <= self.longest[1] or not draws[number].with_target:
                    examples[number] = example
            attempt += 1
        return [
            examples[number] if draw.with_target else _without_target(examples[number])
            for number, draw in enumerate(draws)
        ]

    def _is_usable(self, edited: EncodedExample) -> bool:
        """Whether the edits have left something to learn from, and not too much."""
        source, target = edited.lengths()
        has_words = len(edited.source_ids) > 1 and target > 1
        fits = source <= self.longest[0] and target <= self.longest[1]
        return bool(edited.rule_ids) and has_words and fits

    def _rules(self, draw: _Draw, attempt: int) -> Rules:
        """A baseline needs only one attempt, since `longest` allows for all its targets."""
        if self._settings.objective == "dep-parse":
            return {}
        if self._settings.objective == "simple-step":
            return {"all": Random(draw.seed).choice(self._sentences.operations).name}
        relations = set(draw.tree.relations)
        self._sampler.seed(draw.seed)
        for _ in range(attempt + 1):
            rules = self._sampler.sample_for(relations)
        if draw.idle_rule_share < 1:
            idle = [relation for relation in rules if relation not in relations]
            for relation in idle[int(draw.idle_rule_share * len(idle)) :]:
                del rules[relation]
        return rules


def _without_target(example: EncodedExample) -> EncodedExample:
    labels = AuxLabels(example.aux_labels.source_bytes) if example.aux_labels else None
    return EncodedExample(example.rule_ids, example.source_ids, (), labels)
