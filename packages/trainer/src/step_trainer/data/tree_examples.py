"""Examples of trees under given rules, with the ids that `generate` would store for them."""

from collections.abc import Mapping, Sequence
from itertools import chain, pairwise

import numpy as np

from step_datagen import Forest, TextEncoder, Tokens, TreeTransformer
from step_trainer.data.aux_labels import NO_RULE, Words, aux_labels
from step_trainer.data.examples import EncodedExample
from step_trainer.formats.model_card import RuleIds
from treeops import Operation, Tree

Rules = Mapping[str, str]


class ExampleMaker:
    """`relations` and `operations` are in id order, and `edits` follow the operations."""

    def __init__(
        self,
        objective: str,
        tokenizer: TextEncoder,
        relations: Sequence[str],
        operations: Sequence[Operation],
        edits: Sequence[str] = (),
    ) -> None:
        self.transformer = TreeTransformer(
            tokenizer, operations, linearize=objective == "dep-parse"
        )
        self._objective = objective
        self._tokenizer = tokenizer
        self._relation_ids = {relation: number for number, relation in enumerate(relations)}
        self._operation_ids = {o.name: number for number, o in enumerate(operations)}
        self._no_operation = len(operations) + len(edits)
        self._ids_of_rule = {
            (relation, operation): (relation_id, operation_id)
            for relation, relation_id in self._relation_ids.items()
            for operation, operation_id in self._operation_ids.items()
        }

    def examples(
        self, trees: Sequence[Tree], rules: Sequence[Rules], with_aux_labels: bool = False
    ) -> list[EncodedExample]:
        """Each tree under its own rules.

        As in `predict`, simple-step has one rule, for the relation `all`, and dep-parse has none.
        """
        forest = trees if isinstance(trees, Forest) else Forest.of_trees(trees)
        if self._objective != "step":
            return self._of_baseline(forest, rules)
        source, target = self.transformer.transform(forest, rules)
        rule_ids = [tuple(sorted(map(self._ids_of_rule.__getitem__, r.items()))) for r in rules]
        words = self._words(forest, rule_ids) if with_aux_labels else None
        return examples_of(rule_ids, source, target, self._tokenizer.eos_id, words)

    def task_ids(self, rules: Rules) -> list[int]:
        """The tokens before a baseline's source, which tell the model its task."""
        if self._objective == "dep-parse":
            return self._tokenizer.task_ids()
        return self._tokenizer.task_ids(self._operation_ids[rules["all"]], rules["all"])

    def _of_baseline(self, forest: Forest, rules: Sequence[Rules]) -> list[EncodedExample]:
        by_relation = [dict.fromkeys(self._relation_ids, r["all"]) if r else {} for r in rules]
        source, target = self.transformer.transform(forest, by_relation)
        examples = examples_of([()] * len(rules), source, target, self._tokenizer.eos_id)
        return [
            example._replace(source_ids=[*self.task_ids(task), *example.source_ids])
            for example, task in zip(examples, rules, strict=True)
        ]

    def _words(self, forest: Forest, rule_ids: Sequence[RuleIds]) -> Words:
        names, name_of_word = np.unique(forest.relations, return_inverse=True)
        ids_of_names = [self._relation_ids[forest.strings[name]] for name in names.tolist()]
        relation_ids = np.array(ids_of_names)[name_of_word]

        # Two tables of [trees, relations].
        operations = np.full((len(forest), len(self._relation_ids)), self._no_operation)
        tree_of_rule = np.repeat(np.arange(len(forest)), list(map(len, rule_ids)))
        pairs = np.fromiter(chain.from_iterable(chain.from_iterable(rule_ids)), int)
        operations[tree_of_rule, pairs[0::2]] = pairs[1::2]
        has_rule = operations != self._no_operation
        places = np.where(has_rule, has_rule.cumsum(axis=1) - 1, NO_RULE)

        cells = forest.sentence_of, relation_ids
        return Words(forest.lengths, forest.heads, relation_ids, places[cells], operations[cells])


def examples_of(
    rule_ids: Sequence[RuleIds],
    source: Tokens,
    target: Tokens,
    eos_id: int,
    words: Words | None = None,
) -> list[EncodedExample]:
    """One example for each text. With the trees' `words`, it has auxiliary labels."""
    columns = rule_ids, _ids_by_text(source, eos_id), _ids_by_text(target, eos_id)
    if words is None:
        return list(map(EncodedExample, *columns))
    labels = aux_labels(words, np.array(list(map(len, rule_ids))), source, target)
    return list(map(EncodedExample, *columns, labels))


def _ids_by_text(tokens: Tokens, eos_id: int) -> list[list[int]]:
    ids = np.insert(tokens.ids, tokens.lengths.cumsum(), eos_id).tolist()
    ends = (tokens.lengths + 1).cumsum().tolist()
    return [ids[start:end] for start, end in pairwise([0, *ends])]
