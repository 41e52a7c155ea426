"""`pretrain --trees`: a source of batches that transforms trees as they are needed."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate, groupby
from operator import le
from random import Random

from step_datagen import EncodedExample, Sentences, StepError, TreeTransformer, split_of
from step_datagen.storage import ShuffledShards
from step_trainer.data.curriculum import Curriculum
from step_trainer.data.editing import TreeEditor
from treeops import EDITS, MOST_EDITED_WORDS, TAG_PATTERNS, RuleSampler, Tree


class TreeSource:
    """A `BatchSource`. Each time that a sentence comes up, it gets new rules."""

    def __init__(
        self, sentences: Sentences, batch_size: int, seed: int, edit_share: float = 0.0
    ) -> None:
        self._sentences, self._seed, self._settings = sentences, seed, sentences.settings
        self._edit_share = edit_share
        self.tag_patterns = tuple(TAG_PATTERNS) if edit_share else ()
        self.edits = tuple(EDITS) if edit_share else ()
        encoder, relations = sentences.encoder, sentences.relations
        self._transformer = TreeTransformer(
            self._settings.objective, encoder, relations, sentences.operations, len(self.edits)
        )
        names = [operation.name for operation in sentences.operations]
        if taken := [name for name in names if name in self.edits]:
            raise StepError(f"an edit has the name {taken[0]!r}. Rename your operation.")
        self._editor = TreeEditor(encoder, relations + self.tag_patterns, [*names, *self.edits])
        read_shard = partial(sentences.read_shard, split="train")
        counts = sentences.shard_counts("train")
        self._order = ShuffledShards(counts, read_shard, batch_size, [seed, 0])
        self.batch_size, self.fingerprint = batch_size, sentences.fingerprint
        self.steps_per_epoch = -(-sum(counts) * (self._settings.per_sentence or 1) // batch_size)
        self.longest = (
            self._longest_lead() + sentences.longest_source + 1,
            sentences.longest_target + 1,
        )
        self.curriculum: Curriculum | None = None

    def batch(self, step: int) -> list[EncodedExample]:
        numbers = range((step - 1) * self.batch_size, step * self.batch_size)
        seeded = [(self._order.item(number), f"{self._seed} {number}") for number in numbers]
        if (curriculum := self.curriculum) is None:
            return self._examples(seeded)
        with_target = step > curriculum.encoder_only_steps
        share = curriculum.idle_rule_share(step)
        return self._examples(seeded, share, curriculum.guided, with_target)

    def sample(self, split: str, most: int, held_out: float) -> list[EncodedExample]:
        """Examples of the full sampler, spread evenly over a split. They ignore the run's seed.

        Those are left out that are in another split if only the share `held_out` is held out.
        """
        counts = self._sentences.shard_counts(split)
        total, starts = sum(counts), list(accumulate(counts, initial=0))
        # A small split repeats its sentences, with other rules.
        wanted = most if total and self._settings.objective == "step" else min(most, total)
        places = ((number, number * total // wanted) for number in range(wanted))
        seeded = []
        for index, in_shard in groupby(places, lambda pair: bisect_right(starts, pair[1]) - 1):
            trees = self._sentences.read_shard(index, split)
            for number, place in in_shard:
                if split_of((tree := trees[place - starts[index]]).forms, held_out) == split:
                    seeded.append((tree, f"{split} {number}"))
        return self._examples(seeded)

    def _longest_lead(self) -> int:
        """The most positions before a sentence: its rules, or the name of a baseline's task."""
        if self._settings.objective == "step":
            return RuleSampler.MOST_RULES
        task_ids = self._sentences.encoder.task_ids
        names = [task_ids(number, o.name) for number, o in enumerate(self._sentences.operations)]
        return max(map(len, names or [task_ids()]))

    def _examples(
        self,
        seeded: Sequence[tuple[Tree, str]],
        idle_rule_share: float = 1.0,
        guided: bool = False,
        with_target: bool = True,
    ) -> list[EncodedExample]:
        """Rules are drawn until the target is short enough. One for the root alone always is."""
        draws = [self._draw_rules(tree, seed, idle_rule_share) for tree, seed in seeded]
        edited = (self._edited(tree, seed, guided) for tree, seed in seeded)
        examples = {number: example for number, example in enumerate(edited) if example}
        while missing := [n for n in range(len(seeded)) if n not in examples]:
            trees, rules = [seeded[n][0] for n in missing], [next(draws[n]) for n in missing]
            transformed = self._transformer.transform(trees, rules, guided)
            for number, (example, _) in zip(missing, transformed, strict=True):
                if not with_target or len(example.target_ids) <= self.longest[1]:
                    examples[number] = example
        ordered = [examples[number] for number in range(len(seeded))]
        return ordered if with_target else list(map(_without_target, ordered))

    def _edited(self, tree: Tree, seed: str, guided: bool) -> EncodedExample | None:
        """For `edit_share` of the seeds, an example of edit rules, if it is short enough."""
        random = Random(f"edit {seed}")
        if random.random() >= self._edit_share or len(tree) > MOST_EDITED_WORDS:
            return None
        example = self._editor.example(tree, random, guided)
        return example if example and all(map(le, example.lengths(), self.longest)) else None

    def _draw_rules(
        self, tree: Tree, seed: str, idle_rule_share: float
    ) -> Iterator[dict[str, str]]:
        """A baseline has one draw, since `longest` allows for all its targets."""
        relations, operations = self._sentences.relations, self._sentences.operations
        if self._settings.objective != "step":
            yield {"all": Random(seed).choice(operations).name} if operations else {}
            return
        sampler = RuleSampler(relations, seed, self._settings.dialect, operations)
        while True:
            rules = sampler.sample(tree)
            idle = [relation for relation in rules if relation not in tree.relations]
            for relation in idle[int(idle_rule_share * len(idle)) :]:
                del rules[relation]
            yield rules


def _without_target(example: EncodedExample) -> EncodedExample:
    guides = example.guides and example.guides._replace(target=())
    return example._replace(target_ids=(), guides=guides)
