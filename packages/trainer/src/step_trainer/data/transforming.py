"""One tree to one example, with the ids that `generate` would store for it."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import chain

from step_datagen import TextEncoder
from step_trainer.data.examples import EncodedExample, GuidedExample, Guides
from treeops import Evaluator, Operation, Tree, linearize, unfold

_CACHED_WORDS = 100_000


class _Placed(str):
    """A word's form, lemma or relation, which knows the word's position in the sentence."""

    position: int


class TreeTransformer:
    def __init__(
        self, encoder: TextEncoder, relations: Sequence[str], operations: Sequence[Operation]
    ) -> None:
        self._encoder = encoder
        self._word_ids = lru_cache(_CACHED_WORDS)(lambda word: encoder.encode_each([str(word)])[0])
        self._relation_ids = {relation: number for number, relation in enumerate(relations)}
        self._operation_ids = {o.name: number for number, o in enumerate(operations)}
        self._evaluator: Evaluator[list[str]] = Evaluator(
            lambda word: [word], lambda parts: list(chain(*parts)), operations, patterns=False
        )

    def step(self, tree: Tree, rules: Mapping[str, str]) -> EncodedExample:
        output = self._evaluator.evaluate(unfold(tree), rules)
        return EncodedExample(self._rule_ids(rules), self._encode(tree.forms), self._encode(output))

    def simple_step(self, tree: Tree, operation: str) -> EncodedExample:
        output = self._evaluator.evaluate(unfold(tree), dict.fromkeys(tree.relations, operation))
        task = self._encoder.task_ids(self._operation_ids[operation], operation)
        return EncodedExample((), [*task, *self._encode(tree.forms)], self._encode(output))

    def dep_parse(self, tree: Tree) -> EncodedExample:
        source = [*self._encoder.task_ids(), *self._encode(tree.forms)]
        return EncodedExample((), source, self._encode(linearize(tree)))

    def guided_step(self, tree: Tree, rules: Mapping[str, str], with_target: bool) -> GuidedExample:
        """As `step`, with guides. A word without a rule or a head is led to end-of-sequence."""
        columns = (_placed(column) for column in (tree.forms, tree.relations, tree.lemmas))
        forms, relations, lemmas = columns
        output = self._evaluator.evaluate(unfold(Tree(forms, tree.heads, relations, lemmas)), rules)
        rule_ids = self._rule_ids(rules)
        first_word, end = len(rule_ids) + 1, len(rule_ids) + len(tree) + 1
        item_and_operation = {r: (item, o) for item, (r, o) in enumerate(rule_ids, 1)}

        source = [(item, 0, 0, 0, 0) for item in range(1, first_word)]
        for position, (ids, head) in enumerate(zip(self._ids(tree.forms), tree.heads, strict=True)):
            relation = self._relation_ids[tree.relations[position]]
            rule, operation = item_and_operation.get(relation, (end, len(self._operation_ids)))
            head_item = first_word + head - 1 if head else end
            row = first_word + position, rule, head_item, relation + 1, operation + 1
            source += [row] * len(ids)
        source.append((end, 0, 0, 0, 0))
        target = [
            first_word + word.position if isinstance(word, _Placed) else 0
            for word, ids in zip(output, self._ids(output), strict=True)
            for _ in ids
        ]
        target_ids = self._encode(output) if with_target else ()
        example = GuidedExample(rule_ids, self._encode(tree.forms), target_ids)
        example.guides = Guides(source, [*target, end] if with_target else ())
        return example

    def _rule_ids(self, rules: Mapping[str, str]) -> tuple[tuple[int, int], ...]:
        ids = ((self._relation_ids[r], self._operation_ids[o]) for r, o in rules.items())
        return tuple(sorted(ids))

    def _encode(self, words: Sequence[str]) -> list[int]:
        return [*chain.from_iterable(self._ids(words)), self._encoder.eos_id]

    def _ids(self, words: Sequence[str]) -> list[list[int]]:
        encoder = self._encoder
        return list(map(self._word_ids, words)) if encoder.by_word else encoder.encode_words(words)


def _placed(column: Sequence[str]) -> list[_Placed]:
    words = list(map(_Placed, column))
    for position, word in enumerate(words):
        word.position = position
    return words
