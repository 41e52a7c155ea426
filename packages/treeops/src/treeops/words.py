"""Finding the words of a tree."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain

from treeops.errors import TreeopsError
from treeops.linearization import dependents_of
from treeops.patterns import words_by_pattern
from treeops.tagsets import parse_features
from treeops.tree import Tree


@dataclass(frozen=True, slots=True, repr=False)
class Word:
    """A word as it is in `tree`. It also names that word in every tree that edits make of it."""

    tree: Tree = field(compare=False)
    position: int = field(compare=False)
    """Counted from 0."""
    id: int

    def __repr__(self) -> str:
        return f"Word({self.form!r}, {self.relation}, position={self.position})"

    @property
    def form(self) -> str:
        return self.tree.forms[self.position]

    @property
    def lemma(self) -> str:
        return self.tree.lemmas[self.position]

    @property
    def relation(self) -> str:
        return self.tree.relations[self.position]

    @property
    def upos(self) -> str | None:
        return self._cell(self.tree.upos)

    @property
    def xpos(self) -> str | None:
        return self._cell(self.tree.xpos)

    @property
    def features(self) -> dict[str, str]:
        return parse_features(self._cell(self.tree.features) or "")

    @property
    def head(self) -> "Word | None":
        number = self.tree.heads[self.position]
        return _word_at(self.tree, number - 1) if number else None

    @property
    def subtree(self) -> "list[Word]":
        """The word and all below it, in sentence order."""
        return [_word_at(self.tree, each) for each in sorted(subtree(self.tree, [self.position]))]

    def _cell(self, column: tuple[str, ...] | None) -> str | None:
        return None if column is None or column[self.position] == "_" else column[self.position]


def find(tree: Tree, *patterns: str, head: Word | int | None = None) -> Word | None:
    """The first word that `find_all` gives, or None."""
    return next(iter(find_all(tree, *patterns, head=head)), None)


def find_all(tree: Tree, *patterns: str, head: Word | int | None = None) -> list[Word]:
    """The words that match any of the patterns, in order. With `head`, only its dependents.

    >>> tree = Tree("Mary saw a cat".split(), [2, 0, 4, 2], ["nsubj", "root", "det", "obj"])
    >>> find_all(tree, "root", "*[lemma=cat]")
    [Word('saw', root, position=1), Word('cat', obj, position=3)]
    """
    found = sorted(set(chain(*words_by_pattern(tree, patterns or ["*"]).values())))
    number = None if head is None else position_of(tree, head) + 1
    return [_word_at(tree, word) for word in found if number in (None, tree.heads[word])]


def position_of(tree: Tree, word: Word | int) -> int:
    return positions_of(tree, [word])[0]


def positions_of(tree: Tree, words: Word | int | Iterable[Word | int]) -> list[int]:
    by_id = {word_id: position for position, word_id in enumerate(tree.word_ids)}
    several = words if isinstance(words, Iterable) else [words]
    return [_position(tree, word, by_id) for word in several]


def _position(tree: Tree, word: Word | int, by_id: dict[int, int]) -> int:
    if isinstance(word, int):
        if not -len(tree) <= word < len(tree):
            raise TreeopsError(f"there is no position {word} among {len(tree)} words, from 0")
        return word % len(tree)
    if not isinstance(word, Word):
        hint = "; did `find` find nothing?" if word is None else ""
        raise TreeopsError(f"expected a word from `find` or a position, but got {word!r}{hint}")
    if word.id not in by_id:
        raise TreeopsError(f"{word.form!r} is deleted, or a word of another tree")
    return by_id[word.id]


def subtree(tree: Tree, tops: list[int]) -> set[int]:
    """The positions of these words and of all below them."""
    dependents, found, waiting = dependents_of(tree), set(), tops.copy()
    while waiting:
        if (position := waiting.pop()) not in found:
            found.add(position)
            waiting += (number - 1 for number in dependents[position + 1])
    return found


def _word_at(tree: Tree, position: int) -> Word:
    return Word(tree, position, tree.word_ids[position])
