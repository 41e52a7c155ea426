"""The one path from trees to instances: for `generate`, `pretrain --trees` and the analyses."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from step_datagen.forest.evaluation import ForestEvaluator
from step_datagen.forest.forest import Forest
from step_datagen.forest.ragged import Array
from step_datagen.formats.examples import EncodedExample, Guides, RuleIds
from step_datagen.objectives.guides import WordFacts, guides_of
from step_datagen.tokens.text_encoder import TextEncoder
from step_datagen.tokens.word_cache import WordCache, WordTable
from treeops import Operation, Tree, operations

_CONCAT = operations()[0]
# With the dependents in sentence order, this gives `treeops.linearize`.
LINEARIZE = Operation("linearize", "[first]( {head} {label} {dep} [last])")


class Transformed(NamedTuple):
    example: EncodedExample
    output: list[str]
    """The words of the target."""


class TreeTransformer:
    """Applies operations to trees, and gives the tokens of the results."""

    def __init__(
        self,
        objective: str,
        tokenizer: TextEncoder,
        relations: Sequence[str],
        operations: Sequence[Operation],
        edits: int = 0,
    ) -> None:
        """So many `edits` follow the operations in the model's rule embeddings."""
        self._objective, self._tokenizer, self.words = objective, tokenizer, WordCache(tokenizer)
        self._relation_ids = {relation: number for number, relation in enumerate(relations)}
        self._operation_ids = {o.name: number for number, o in enumerate(operations)}
        self._no_rule, self._edits = len(operations), edits
        self._linearizes = objective == "dep-parse"
        self._evaluator = ForestEvaluator([*operations, LINEARIZE if self._linearizes else _CONCAT])

    def table(self, forest: Forest) -> WordTable:
        """The tokens of every word that the forest or its outputs can have."""
        return self.words.table(forest.strings + self._evaluator.literals)

    def outputs(self, forest: Forest, operation_of: Array) -> tuple[Array, Array]:
        """The output words end to end, as rows of the `table`, and how many each tree has.

        `operation_of` has each word's operation id. One past the last stands for no rule.
        """
        return self._evaluator.evaluate(forest, operation_of, self._linearizes)

    def transform(
        self, trees: Sequence[Tree], rules: Sequence[Mapping[str, str]], guided: bool = False
    ) -> list[Transformed]:
        """Each tree under its own rules, with guides if asked for.

        As in `predict`, simple-step has one rule, for the relation `all`, and dep-parse has none.
        """
        forest = Forest.of_trees(trees)
        table, end = self.table(forest), self._tokenizer.eos_id
        words, origins, lengths = self._traced_outputs(forest, self._operations_of(trees, rules))
        sources, targets = _ids(table, forest.forms, forest.lengths), _ids(table, words, lengths)
        forms, outputs = _rows(forest.forms, forest.lengths), _rows(words, lengths)
        origins_by_tree = _rows(origins, lengths)
        transformed = []
        for number, tree in enumerate(trees):
            rule_ids, task_ids = self._task(rules[number])
            guides = None
            if guided:
                sizes = _token_counts(table, forms[number]), _token_counts(table, outputs[number])
                guides = self._guides(tree, rule_ids, origins_by_tree[number], *sizes)
            source, target = [*task_ids, *sources[number], end], [*targets[number], end]
            output = [table.words[word] for word in outputs[number]]
            transformed.append(
                Transformed(EncodedExample(rule_ids, source, target, guides), output)
            )
        return transformed

    def _task(self, rules: Mapping[str, str]) -> tuple[RuleIds, list[int]]:
        """What tells the model its task: rule ids, or tokens before the source."""
        if self._objective == "dep-parse":
            return (), self._tokenizer.task_ids()
        if self._objective == "simple-step":
            return (), self._tokenizer.task_ids(self._operation_ids[rules["all"]], rules["all"])
        ids = ((self._relation_ids[r], self._operation_ids[o]) for r, o in rules.items())
        return tuple(sorted(ids)), []

    def _operations_of(self, trees: Sequence[Tree], rules: Sequence[Mapping[str, str]]) -> Array:
        names = (
            of_tree.get("all" if self._objective == "simple-step" else relation, "")
            for tree, of_tree in zip(trees, rules, strict=True)
            for relation in tree.relations
        )
        return np.array([self._operation_ids.get(name, self._no_rule) for name in names], int)

    def _traced_outputs(self, forest: Forest, operation_of: Array) -> tuple[Array, Array, Array]:
        """`outputs`, and between them the position of the word that each comes from, or -1."""
        # In this copy every form, lemma and relation is a string of its own.
        cells = np.concatenate([forest.forms, forest.lemmas, forest.relations])
        forms, lemmas, relations = np.arange(len(cells)).reshape(3, -1)
        distinct = Forest([""] * len(cells), forest.lengths, forest.heads, forms, lemmas, relations)
        output, lengths = self.outputs(distinct, operation_of)
        literals = np.arange(len(self._evaluator.literals))
        positions = forms - forest.starts[forest.sentence_of]
        words = np.concatenate([cells, len(forest.strings) + literals])
        origins = np.concatenate([np.tile(positions, 3), np.full_like(literals, -1)])
        return words[output], origins[output], lengths

    def _guides(
        self,
        tree: Tree,
        rule_ids: RuleIds,
        origins: Sequence[int],
        form_tokens: Sequence[int],
        output_tokens: Sequence[int],
    ) -> Guides:
        rule_of = {relation: (n, operation) for n, (relation, operation) in enumerate(rule_ids)}
        no_rule = None, self._no_rule + self._edits
        relation_ids = map(self._relation_ids.__getitem__, tree.relations)
        words = [
            WordFacts(tokens, head, relation, *rule_of.get(relation, no_rule))
            for tokens, head, relation in zip(form_tokens, tree.heads, relation_ids, strict=True)
        ]
        return guides_of(len(rule_ids), words, origins, output_tokens)


def _token_counts(table: WordTable, words: list[int]) -> list[int]:
    """For each word of one text."""
    if table.whole:
        return list(map(len, table.whole.encode_words([table.words[word] for word in words])))
    return list(table.lengths[words].tolist())


def _ids(table: WordTable, words: Array, lengths: Array) -> list[list[int]]:
    return _rows(table.encode(words, lengths), table.count_tokens(words, lengths))


def _rows(values: Array, lengths: Array) -> list[list[int]]:
    return [row.tolist() for row in np.split(values, np.cumsum(lengths))[:-1]]
