"""A validated dependency tree."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import index
from typing import Any

from treeops.errors import TreeError


@dataclass(frozen=True, slots=True, init=False)
class Tree:
    """The words of a sentence, each with its head, relation and lemma.

    Heads count from 1, and the root's head is 0. Where a lemma is missing, empty or `_`,
    the form stands in.

    >>> Tree(["Mary", "sleeps"], [2, 0], ["nsubj", "root"]).lemmas
    ('Mary', 'sleeps')
    """

    forms: tuple[str, ...]
    heads: tuple[int, ...]
    relations: tuple[str, ...]
    lemmas: tuple[str, ...]

    def __init__(
        self,
        forms: Iterable[str],
        heads: Iterable[int],
        relations: Iterable[str],
        lemmas: Iterable[str | None] | None = None,
    ) -> None:
        forms, relations = tuple(forms), tuple(relations)
        given: tuple[Any, ...] = forms if lemmas is None else tuple(lemmas)
        try:
            heads = tuple(map(index, heads))
        except TypeError:
            raise TreeError("heads must be whole numbers") from None
        if not len(forms) == len(heads) == len(relations) == len(given):
            raise TreeError(
                f"got {len(forms)} forms, {len(heads)} heads, {len(relations)} relations "
                f"and {len(given)} lemmas; each word needs one of each"
            )
        if "_" in given or not all(given):
            pairs = zip(given, forms, strict=True)
            given = tuple(lemma if lemma and lemma != "_" else form for lemma, form in pairs)
        _check_heads(heads)
        _check_text(forms, relations, given)
        object.__setattr__(self, "forms", forms)
        object.__setattr__(self, "heads", heads)
        object.__setattr__(self, "relations", relations)
        object.__setattr__(self, "lemmas", given)

    def __len__(self) -> int:
        return len(self.forms)

    @classmethod
    def from_spacy(cls, sentence: Iterable[Any]) -> "Tree":
        """The tree of one parsed spaCy sentence, a `Span` or a `Doc`.

        Whitespace tokens are left out, and their dependents go to the next head up.
        """
        tokens = list(sentence)
        words = [token for token in tokens if not token.text.isspace()]
        if not all(word.dep_ for word in words):
            raise TreeError("the sentence is not parsed; use a pipeline with a parser")
        numbers = {word.i: number for number, word in enumerate(words, 1)}
        heads = []
        for number, word in enumerate(words, 1):
            head = word.head
            for _ in tokens:  # Bounded, in case the whitespace tokens form a cycle.
                if not head.text.isspace() or head.head.i == head.i:
                    break
                head = head.head
            if word.head.i == word.i or head.text.isspace():
                heads.append(0)
            elif head.i in numbers:
                heads.append(numbers[head.i])
            else:
                raise TreeError(f"the head of word {number} lies outside the sentence", number)
        relations = [word.dep_ if head else "root" for word, head in zip(words, heads, strict=True)]
        return cls([w.text for w in words], heads, relations, [w.lemma_.strip() for w in words])


def _check_heads(heads: Sequence[int]) -> None:
    count = len(heads)
    if not count:
        raise TreeError("a tree needs at least one word")
    if min(heads) < 0 or max(heads) > count:
        word = next(n for n, head in enumerate(heads, 1) if not 0 <= head <= count)
        raise TreeError(
            f"word {word} has head {heads[word - 1]}, but heads must lie between 0 and {count}",
            word,
        )
    if heads.count(0) != 1:
        roots = [n for n, head in enumerate(heads, 1) if not head]
        if not roots:
            raise TreeError("the sentence has no root; give one word the head 0", 1)
        raise TreeError(
            f"the sentence has several roots, words {roots[0]} and {roots[1]}; "
            "only one word may have the head 0",
            roots[1],
        )
    # Each walk to the root stops at the first word that an earlier walk has passed.
    walk_of = [0] * (count + 1)
    walk_of[0] = -1
    for start in range(1, count + 1):
        word = start
        while not walk_of[word]:
            walk_of[word] = start
            word = heads[word - 1]
        if walk_of[word] == start:
            raise TreeError(f"word {word} is part of a cycle; its heads must reach the root", word)


def _check_text(*columns: tuple[str, ...]) -> None:
    """Every value must be text that a CoNLL-U column can hold."""
    forms, relations, lemmas = columns
    try:
        # One pass over the sentence clears nearly all of them.
        text = "".join(forms + relations + lemmas)
        if text.isprintable() and " " not in text and all(forms) and all(relations):
            return
    except TypeError:
        pass
    for name, column in zip(("form", "relation", "lemma"), columns, strict=True):
        for word, value in enumerate(column, 1):
            if not isinstance(value, str) or not value.strip() or set(value) & set("\t\n\r"):
                raise TreeError(
                    f"the {name} of word {word} is {value!r}; it must be text that is not blank "
                    "and has no tab or line break",
                    word,
                )
