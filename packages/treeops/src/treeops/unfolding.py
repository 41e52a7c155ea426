"""Unfolding: a dependency tree as a binary tree, in which a head takes one dependent at a time."""

from dataclasses import dataclass

from treeops import pictures
from treeops.operation import LEAF, LEFT
from treeops.tree import Tree


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Node:
    """A node of the binary tree. Its children stand in sentence order, and a leaf is a word."""

    relation: str
    left: "Node | str"
    right: "Node | str"

    def __repr__(self) -> str:
        pieces = []
        waiting: list[Node | str] = [self]
        while waiting:
            item = waiting.pop()
            if isinstance(item, str):
                pieces.append(item)
            else:
                waiting += (")", item.right, ", ", item.left, f"{item.relation}(")
        return "".join(pieces)


class Unfolded:
    """An unfolded tree, to be evaluated under any number of transformations.

    >>> tree = Tree("Mary saw a cat".split(), [2, 0, 4, 2], ["nsubj", "root", "det", "obj"])
    >>> print(unfold(tree))
    obj(nsubj(Mary, saw), det(a, cat))
    """

    __slots__ = ("_nodes", "_root", "tree")

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        heads, relations = tree.heads, tree.relations
        # Each word's dependents, the one attached last first. Words count from 0 here, so the
        # root lands in the spare list at index -1.
        dependents: list[list[int]] = [[] for _ in range(len(heads) + 1)]
        on_left = []
        for word in range(len(heads) - 1, -1, -1):
            if word >= heads[word]:
                dependents[heads[word] - 1].append(word)
            else:
                on_left.append(word)
        for word in reversed(on_left):
            dependents[heads[word] - 1].append(word)
        top_down = dependents[-1]
        for word in top_down:
            top_down += dependents[word]
        self._root = top_down[0]
        # The binary nodes, bottom-up: head, dependent, relation and situation.
        self._nodes = [
            (
                head := heads[word] - 1,
                word,
                relations[word],
                (LEFT if word < head else 0) | (0 if dependents[word] else LEAF),
            )
            for word in top_down[:0:-1]
        ]

    def binary_tree(self) -> Node | str:
        """The explicit binary tree. A sentence of one word is that word."""
        subtrees: list[Node | str] = list(self.tree.forms)
        for head, dependent, relation, _ in self._nodes:
            left, right = sorted((head, dependent))
            subtrees[head] = Node(relation, subtrees[left], subtrees[right])
        return subtrees[self._root]

    def __repr__(self) -> str:
        return str(self.binary_tree())

    def _repr_svg_(self) -> str | None:
        return pictures.binary_tree(self.tree.forms, [node[:3] for node in self._nodes])


def unfold(tree: Tree) -> Unfolded:
    """Each head takes its left dependents, nearest first, and then its right ones likewise."""
    return Unfolded(tree)
