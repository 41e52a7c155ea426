"""Instances of edit rules, whose target is mostly a copy of the source, as in users' tasks."""

from collections.abc import Iterable, Sequence
from itertools import chain
from random import Random
from typing import NamedTuple

import numpy as np

from step_datagen import StepError, Tokens, TreeTransformer
from step_trainer.data.aux_labels import NO_RULE, Words
from step_trainer.data.examples import EncodedExample
from step_trainer.data.tree_examples import examples_of
from treeops import Tree, edit_at_random

# Users' sentences often come so: from speech, or from a corpus that was normalized.
_SHARE_WITHOUT_PUNCTUATION = 0.3
_SHARE_IN_LOWER_CASE = 0.1


class _Text(NamedTuple):
    words: Sequence[str]
    origins: Sequence[int | None]
    """Each word's position in the tree, or None for an added one."""


class EditedTree(NamedTuple):
    tree: Tree
    rules: list[tuple[str, str]]
    """Patterns and edits, in the order of the prefix."""
    chosen: dict[str, list[int]]
    """The words of each pattern."""
    source: _Text
    target: _Text


class TreeEditor:
    """`patterns` and `operations` name the rows of the rule embeddings."""

    def __init__(
        self,
        transformer: TreeTransformer,
        eos_id: int,
        patterns: Sequence[str],
        operations: Sequence[str],
    ) -> None:
        self._transformer = transformer
        self._eos_id = eos_id
        self._pattern_ids = {pattern: number for number, pattern in enumerate(patterns)}
        self._operation_ids = {name: number for number, name in enumerate(operations)}

    def edit(self, tree: Tree, random: Random) -> EditedTree:
        """The tree under random rules."""
        if tree.upos is None:
            raise StepError(
                "--edit-share needs trees with UPOS. Parse the text again, or give CoNLL-U with it."
            )
        rules, edited, chosen = edit_at_random(tree, random)
        texts = [_Text(tree.forms, range(len(tree))), _Text(edited.words, edited.alignment)]
        if random.random() < _SHARE_WITHOUT_PUNCTUATION:
            texts = [_without_punctuation(text, tree.upos) for text in texts]
        if random.random() < _SHARE_IN_LOWER_CASE:
            texts = [_in_lower_case(text) for text in texts]
        return EditedTree(tree, sorted(rules.items(), key=self._ids_of), chosen, *texts)

    def examples(self, edited: Sequence[EditedTree], with_aux_labels: bool) -> list[EncodedExample]:
        if not edited:
            return []
        word_counts = np.array([len(each.tree) for each in edited])
        source = self._tokens([each.source for each in edited], word_counts)
        target = self._tokens([each.target for each in edited], word_counts)
        rule_ids = [tuple(map(self._ids_of, each.rules)) for each in edited]
        words = self._words(edited, word_counts) if with_aux_labels else None
        return examples_of(rule_ids, source, target, self._eos_id, words)

    def _ids_of(self, rule: tuple[str, str]) -> tuple[int, int]:
        pattern, edit = rule
        return self._pattern_ids[pattern], self._operation_ids[edit]

    def _tokens(self, texts: Sequence[_Text], word_counts: np.ndarray) -> Tokens:
        """Their `words` are those of the trees, which have so many words each."""
        tokens = self._transformer.encode([text.words for text in texts])
        first_words = (word_counts.cumsum() - word_counts).tolist()
        origins = [
            -1 if origin is None else first_word + origin
            for text, first_word in zip(texts, first_words, strict=True)
            for origin in text.origins
        ]
        return tokens._replace(words=np.array(origins, int)[tokens.words])

    def _words(self, edited: Sequence[EditedTree], word_counts: np.ndarray) -> Words:
        """Of several rules that choose a word, the last counts."""
        places = [NO_RULE] * word_counts.sum()
        operation_ids = [len(self._operation_ids)] * word_counts.sum()
        first_word = 0
        for tree, rules, chosen, _, _ in edited:
            for place, (pattern, edit) in enumerate(rules):
                for word in chosen[pattern]:
                    places[first_word + word] = place
                    operation_ids[first_word + word] = self._operation_ids[edit]
            first_word += len(tree)
        heads = chain.from_iterable(each.tree.heads for each in edited)
        relations = chain.from_iterable(each.tree.relations for each in edited)
        relation_ids = map(self._pattern_ids.__getitem__, relations)
        return Words(word_counts, *map(_array, (heads, relation_ids, places, operation_ids)))


def _without_punctuation(text: _Text, upos: Sequence[str]) -> _Text:
    kept = [n for n, origin in enumerate(text.origins) if origin is None or upos[origin] != "PUNCT"]
    return _Text([text.words[n] for n in kept], [text.origins[n] for n in kept])


def _in_lower_case(text: _Text) -> _Text:
    """Added words keep their case, since they may be labels."""
    pairs = zip(text.words, text.origins, strict=True)
    return _Text([word if origin is None else word.lower() for word, origin in pairs], text.origins)


def _array(numbers: Iterable[int]) -> np.ndarray:
    return np.fromiter(numbers, int)
