"""A sentence while edit rules change it."""

from collections.abc import Iterable
from dataclasses import dataclass

from treeops.linearization import dependents_of
from treeops.tagsets import parse_features
from treeops.tree import Tree


@dataclass(eq=False, slots=True)
class Token:
    form: str
    source: int | None
    """The position of the word that it is a form of. An added token has none."""
    owner: int
    """The position of the word with whose phrase it moves."""


class Sentence:
    """The output so far. Words are named by their positions in the tree, which does not change."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.words = [Token(form, word, word) for word, form in enumerate(tree.forms)]
        self.tokens = self.words.copy()
        self.tags = tree.upos or ("_",) * len(tree)
        self.features = [parse_features(cell) for cell in tree.features or ["_"] * len(tree)]
        self._dependents = dependents_of(tree)

    def head(self, word: int) -> int | None:
        return self.tree.heads[word] - 1 if self.tree.heads[word] else None

    def ancestors(self, word: int) -> list[int]:
        """From the nearest to the root."""
        found = []
        while (head := self.head(word)) is not None:
            found.append(word := head)
        return found

    def relation(self, word: int) -> str:
        """Without its subtype."""
        return self.tree.relations[word].partition(":")[0]

    def dependents(self, word: int, *relations: str) -> list[int]:
        """Those with one of the relations, or all."""
        below = (number - 1 for number in self._dependents[word + 1])
        return [each for each in below if not relations or self.relation(each) in relations]

    def subtree(self, word: int) -> set[int]:
        found = [word]
        for each in found:
            found += self.dependents(each)
        return set(found)

    def phrase(self, word: int) -> list[Token]:
        """What is left of the word's subtree, with all that was added to it."""
        owners = self.subtree(word)
        return [token for token in self.tokens if token.owner in owners]

    def has(self, word: int) -> bool:
        """Whether the word is still in the output."""
        return self.words[word] in self.tokens

    def remove(self, tokens: Iterable[Token]) -> None:
        gone = set(tokens)
        self.tokens = [token for token in self.tokens if token not in gone]

    def put_before(self, place: Token, tokens: Iterable[Token]) -> None:
        at = self.tokens.index(place)
        self.tokens[at:at] = tokens

    def put_after(self, place: Token, tokens: Iterable[Token]) -> None:
        at = self.tokens.index(place) + 1
        self.tokens[at:at] = tokens
