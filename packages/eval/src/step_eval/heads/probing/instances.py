"""Instances as pre-training makes them, which also know the word behind each token."""

from collections.abc import Mapping
from itertools import chain

from msgspec import Struct

from step_datagen import GenerateSettings
from step_trainer import Model
from step_trainer.analysis import EncodedExample, ExampleMaker
from treeops import Evaluator, RuleSampler, Tree, unfold

_MAX_SOURCE = GenerateSettings().max_source_tokens
_MAX_TARGET = GenerateSettings().max_target_tokens
LIMITS = (
    f"at most {_MAX_SOURCE} tokens, an output of at most {_MAX_TARGET}, "
    "and no word that spells a control token"
)


class AlignedInstance(Struct, frozen=True):
    tree: Tree
    rules: dict[str, str]
    """In the order of the prefix."""
    output: str
    example: EncodedExample
    token_counts: list[int]
    """For each word."""

    def word_positions(self, prefix_length: int) -> list[tuple[int, int]]:
        """(encoder position, word) for each token but end-of-sequence."""
        words = (word for word, count in enumerate(self.token_counts) for _ in range(count))
        return list(enumerate(words, prefix_length))

    def rule_positions(self) -> list[tuple[int, int]]:
        """(encoder position, position of its rule) for each token whose relation has a rule."""
        places = {relation: place for place, relation in enumerate(self.rules)}
        return [
            (position, places[relation])
            for position, word in self.word_positions(len(places))
            if (relation := self.tree.relations[word]) in places
        ]


class InstanceMaker:
    def __init__(self, model: Model) -> None:
        self._model, self.card = model, model.card
        self._maker = ExampleMaker(
            "step", model.tokenizer, self.card.relations, self.card.operations
        )
        self._evaluator: Evaluator[list[str]] = Evaluator(
            lambda word: [word], lambda parts: list(chain(*parts)), self.card.operations
        )

    def make(self, tree: Tree, rules: Mapping[str, str]) -> AlignedInstance | None:
        """The instance, or None if pre-training would have skipped it; see `LIMITS`."""
        card, tokenizer = self.card, self._model.tokenizer
        rules = {card.relations[r]: card.operations[o].name for r, o in self._model.rule_ids(rules)}
        if len(tree) > _MAX_SOURCE:
            return None
        (example,) = self._maker.examples([tree], [rules])
        output = self._evaluator.evaluate(unfold(tree), rules)
        source, target = example.source_ids[:-1], example.target_ids[:-1]
        if not 0 < len(source) <= _MAX_SOURCE or len(target) > _MAX_TARGET:
            return None
        if tokenizer.is_control(" ".join([*tree.forms, *output]), [*source, *target]):
            return None
        token_counts = [len(ids) for ids in tokenizer.encode_words(tree.forms)]
        return AlignedInstance(tree, rules, " ".join(output), example, token_counts)

    def random_rules(self, tree: Tree, seed: str) -> dict[str, str] | None:
        """A transformation as pre-training draws it, of the relations that the model knows."""
        card = self.card
        if set(card.relations).isdisjoint(tree.relations):
            return None
        released = card.dialect == "released"
        sampler = RuleSampler(
            card.relations, seed, "released" if released else "paper", card.operations
        )
        return {r: o for r, o in sampler.sample(tree).items() if r in card.relations} or None
