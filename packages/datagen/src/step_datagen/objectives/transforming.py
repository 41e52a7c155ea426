"""The one path from trees to tokens, for `generate` and for transforming trees on the fly."""

from collections.abc import Mapping, Sequence
from itertools import chain, compress
from typing import NamedTuple

import numpy as np

from step_datagen.forest.annotations import interned
from step_datagen.forest.evaluation import ForestEvaluator
from step_datagen.forest.forest import Forest
from step_datagen.forest.ragged import Array, row_sums
from step_datagen.tokens.escaping import escape_word
from step_datagen.tokens.text_encoder import TextEncoder
from step_datagen.tokens.word_cache import WordCache, WordTable
from treeops import Operation, Tree, operations

_CONCAT = operations()[0]
# With the dependents in sentence order, this gives `treeops.linearize`.
LINEARIZE = Operation("linearize", "[first]( {head} {label} {dep} [last])")


class Tokens(NamedTuple):
    """The tokens of several texts, end to end and without end-of-sequence."""

    ids: Array
    words: Array
    """For each token, the word that it comes from, or -1 for a word of an operation's own.

    Words count from 0 through all the trees. A label or a lemma comes from the word that has it.
    """
    lengths: Array
    """How many tokens each text has."""


class TreeTransformer:
    """Applies operations to many trees at once, and gives the tokens of the results.

    With `linearize`, a relation without a rule is written in brackets, as in `dep-parse`.
    """

    def __init__(
        self, tokenizer: TextEncoder, operations: Sequence[Operation], *, linearize: bool = False
    ) -> None:
        self._words = WordCache(tokenizer)
        self._operation_ids: dict[str | None, int] = {o.name: n for n, o in enumerate(operations)}
        self._operation_ids[None] = len(operations)
        self._linearize = linearize
        self._evaluator = ForestEvaluator([*operations, LINEARIZE if linearize else _CONCAT])
        self._escaped_literals = [escape_word(word, tokenizer) for word in self._evaluator.literals]

    def transform(
        self, trees: Sequence[Tree], rules: Sequence[Mapping[str, str]]
    ) -> tuple[Tokens, Tokens]:
        """The sources and the targets. Each tree has its own rules, from relation to operation."""
        forest = trees if isinstance(trees, Forest) else Forest.of_trees(trees)
        outputs, origins, lengths = self._traced_outputs(forest, self._operations_of(forest, rules))

        # Most lemmas stand in no output, and need no tokens.
        strings = forest.strings + self._escaped_literals
        is_used = np.zeros(len(strings), bool)
        is_used[forest.forms] = True
        is_used[outputs] = True
        table = self._words.table(list(compress(strings, is_used.tolist())))
        row_of = is_used.cumsum() - 1

        source = _tokens(table, row_of[forest.forms], np.arange(len(forest.forms)), forest.lengths)
        return source, _tokens(table, row_of[outputs], origins, lengths)

    def encode(self, texts: Sequence[Sequence[str]]) -> Tokens:
        """The tokens of texts that are given as words."""
        strings, words = interned(list(chain.from_iterable(texts)))
        lengths = np.fromiter(map(len, texts), int, len(texts))
        return _tokens(self._words.table(strings), words, np.arange(len(words)), lengths)

    def table(self, forest: Forest) -> WordTable:
        """The tokens of the forest's strings, and then of the operations' own words."""
        table = self._words.table(forest.strings + self._escaped_literals)
        literals = self._evaluator.literals
        if literals == self._escaped_literals:
            return table
        table.inexact[len(forest.strings) :] = np.not_equal(literals, self._escaped_literals)
        return table._replace(texts=forest.strings + literals)

    def outputs(self, forest: Forest, operation_of: Array) -> tuple[Array, Array]:
        """The output words end to end, as rows of the `table`, and how many each tree has.

        `operation_of` has each word's operation id. One past the last stands for no rule.
        """
        return self._evaluator.evaluate(forest, operation_of, self._linearize)

    def _operations_of(self, forest: Forest, rules: Sequence[Mapping[str, str]]) -> Array:
        by_tree = zip(rules, forest.texts(forest.relations), strict=True)
        names = chain.from_iterable(map(of_tree.get, relations) for of_tree, relations in by_tree)
        return np.fromiter(map(self._operation_ids.__getitem__, names), int, len(forest.heads))

    def _traced_outputs(self, forest: Forest, operation_of: Array) -> tuple[Array, Array, Array]:
        """`outputs`, and between them the word that each comes from, or -1."""
        # In this copy every form, lemma and relation is a string of its own.
        cells = np.concatenate([forest.forms, forest.lemmas, forest.relations])
        forms, lemmas, relations = np.arange(len(cells)).reshape(3, -1)
        distinct = Forest([""] * len(cells), forest.lengths, forest.heads, forms, lemmas, relations)
        output, lengths = self.outputs(distinct, operation_of)
        literals = np.arange(len(self._evaluator.literals))
        rows = np.concatenate([cells, len(forest.strings) + literals])
        origins = np.concatenate([forms, forms, forms, np.full_like(literals, -1)])
        return rows[output], origins[output], lengths


def _tokens(table: WordTable, rows: Array, origins: Array, lengths: Array) -> Tokens:
    """Of texts whose words are these rows of the table."""
    ids, token_counts = table.encode_by_word(rows, lengths)
    return Tokens(
        ids.astype(int), np.repeat(origins, token_counts), row_sums(token_counts, lengths)
    )
