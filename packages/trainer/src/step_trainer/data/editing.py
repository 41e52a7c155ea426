"""Instances of edit rules, whose target is mostly a copy of the source, as in users' tasks."""

from collections.abc import Mapping, Sequence
from random import Random

from step_datagen import EncodedExample, StepError, TextEncoder, WordFacts, guides_of
from treeops import Tree, apply_edits, chosen_words, sample_edits

# Users' sentences often come so: from speech, or from a corpus that was normalized.
_WITHOUT_PUNCTUATION, _IN_LOWER_CASE = 0.3, 0.1


class TreeEditor:
    """`patterns` and `operations` name the rows of the rule embeddings."""

    def __init__(
        self, tokenizer: TextEncoder, patterns: Sequence[str], operations: Sequence[str]
    ) -> None:
        self._tokenizer = tokenizer
        self._pattern_ids = {pattern: number for number, pattern in enumerate(patterns)}
        self._operation_ids = {name: number for number, name in enumerate(operations)}

    def example(self, tree: Tree, random: Random, guided: bool) -> EncodedExample | None:
        """The tree under random rules. None if they leave nothing to learn from."""
        if tree.upos is None:
            raise StepError(
                "--edit-share needs trees with UPOS. Parse the text again, or give CoNLL-U with it."
            )
        rules = dict(sorted(sample_edits(tree, random).items(), key=self._ids_of))
        hides_marks, lowers = (random.random() < p for p in (_WITHOUT_PUNCTUATION, _IN_LOWER_CASE))
        hidden = {word for word, tag in enumerate(tree.upos) if tag == "PUNCT" and hides_marks}

        def encode(words: Sequence[str], origins: Sequence[int | None]) -> list[list[int]]:
            shown = {
                place: word.lower() if lowers and origin is not None else word
                for place, (word, origin) in enumerate(zip(words, origins, strict=True))
                if origin not in hidden
            }
            ids = dict(zip(shown, self._tokenizer.encode_words([*shown.values()]), strict=True))
            return [ids.get(place, []) for place in range(len(words))]

        edited = apply_edits(tree, rules)
        source, target = encode(tree.forms, range(len(tree))), encode(*edited)
        if not (rules and any(source) and any(target)):
            return None
        rule_ids, guides = tuple(map(self._ids_of, rules.items())), None
        if guided:
            origins = [-1 if origin is None else origin for origin in edited.alignment]
            facts = self._facts(tree, rules, source)
            guides = guides_of(len(rules), facts, origins, [*map(len, target)])
        return EncodedExample(rule_ids, self._joined(source), self._joined(target), guides)

    def _ids_of(self, rule: tuple[str, str]) -> tuple[int, int]:
        return self._pattern_ids[rule[0]], self._operation_ids[rule[1]]

    def _joined(self, words: list[list[int]]) -> list[int]:
        return [*(token for word in words for token in word), self._tokenizer.eos_id]

    def _facts(
        self, tree: Tree, rules: Mapping[str, str], source: list[list[int]]
    ) -> list[WordFacts]:
        """Of several rules that choose a word, the last counts."""
        rule_of = {
            word: (number, self._operation_ids[name])
            for number, (pattern, name) in enumerate(rules.items())
            for word in chosen_words(tree, pattern)
        }
        no_rule = None, len(self._operation_ids)
        return [
            WordFacts(len(ids), head, self._pattern_ids[relation], *rule_of.get(word, no_rule))
            for word, (ids, head, relation) in enumerate(
                zip(source, tree.heads, tree.relations, strict=True)
            )
        ]
