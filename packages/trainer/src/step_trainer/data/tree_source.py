"""`pretrain --trees`: a source of batches that transforms trees as they are needed."""

from bisect import bisect_right
from functools import partial
from itertools import accumulate, groupby
from random import Random

from step_datagen import Sentences
from step_datagen.storage.shuffling import ShuffledShards
from step_trainer.data.examples import EncodedExample
from step_trainer.data.fast_recipe import FastSchedule
from step_trainer.data.transforming import TreeTransformer
from treeops import RuleSampler, Tree


class TreeSource:
    """A `BatchSource`. Each time that a sentence comes up, it gets new rules."""

    def __init__(self, sentences: Sentences, batch_size: int, seed: int) -> None:
        self._sentences, self._seed, self._settings = sentences, seed, sentences.settings
        self._transformer = TreeTransformer(
            sentences.encoder, sentences.relations, sentences.operations
        )
        read_shard = partial(sentences.read_shard, split="train")
        counts = sentences.shard_counts("train")
        self._order = ShuffledShards(counts, read_shard, batch_size, [seed, 0])
        self.batch_size, self.fingerprint = batch_size, sentences.fingerprint
        self.steps_per_epoch = -(-sum(counts) * (self._settings.per_sentence or 1) // batch_size)
        # So a sentence fits as its own target, whatever the limit.
        longest_target = max(self._settings.max_target_tokens, sentences.longest_source) + 1
        self.longest = RuleSampler.MOST_RULES + sentences.longest_source + 1, longest_target
        self.schedule: FastSchedule | None = None

    def batch(self, step: int) -> list[EncodedExample]:
        start = (step - 1) * self.batch_size
        return [
            self._example(self._order.item(number), f"{self._seed} {number}", step, self.schedule)
            for number in range(start, start + self.batch_size)
        ]

    def sample(self, split: str, most: int) -> list[EncodedExample]:
        """Examples of the full sampler, spread evenly over a split. They ignore the run's seed."""
        counts = self._sentences.shard_counts(split)
        total, starts = sum(counts), list(accumulate(counts, initial=0))
        # A small split repeats its sentences, with other rules.
        wanted = most if total and self._settings.objective == "step" else min(most, total)
        places = ((number, number * total // wanted) for number in range(wanted))
        examples: list[EncodedExample] = []
        for index, in_shard in groupby(places, lambda pair: bisect_right(starts, pair[1]) - 1):
            trees = self._sentences.read_shard(index, split)
            examples += (
                self._example(trees[place - starts[index]], f"{split} {number}", 0, None)
                for number, place in in_shard
            )
        return examples

    def _example(
        self, tree: Tree, seed: str, step: int, schedule: FastSchedule | None
    ) -> EncodedExample:
        sentences, transformer = self._sentences, self._transformer
        if self._settings.objective == "dep-parse":
            return transformer.dep_parse(tree)
        if self._settings.objective == "simple-step":
            return transformer.simple_step(tree, Random(seed).choice(sentences.operations).name)
        dialect = self._settings.dialect
        sampler = RuleSampler(sentences.relations, seed, dialect, sentences.operations)
        # Rules are drawn until the target is short enough. One for the root alone always is.
        while True:
            rules = sampler.sample(tree)
            if schedule:
                idle = [relation for relation in rules if relation not in tree.relations]
                for relation in idle[int(schedule.idle_rule_share(step) * len(idle)) :]:
                    del rules[relation]
            if schedule and schedule.guided:
                with_target = step > schedule.encoder_only_steps
                example: EncodedExample = transformer.guided_step(tree, rules, with_target)
            else:
                example = transformer.step(tree, rules)
            if len(example.target_ids) <= self.longest[1]:
                return example
