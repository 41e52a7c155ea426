"""Transformations of dependency trees, in pure Python.

>>> tree = Tree("Mary saw a cat".split(), [2, 0, 4, 2], ["nsubj", "root", "det", "obj"])
>>> " ".join(transform(tree, {"obj": "bracket"}))
'Mary saw ( obj a cat )'
"""

from treeops.conllu import parse_conllu, read_conllu, to_conllu
from treeops.errors import TreeError, TreeopsError
from treeops.evaluation import Evaluator, transform
from treeops.explanation import draw
from treeops.linearization import linearize
from treeops.operation import Dialect, Operation, operations, read_operations
from treeops.rewriting import Rewritten, move_tags, rewrite, to_svg
from treeops.rules import parse_rules
from treeops.sampling import RuleSampler
from treeops.tree import Tree
from treeops.unfolding import Node, Unfolded, unfold

__all__ = [
    "Dialect",
    "Evaluator",
    "Node",
    "Operation",
    "Rewritten",
    "RuleSampler",
    "Tree",
    "TreeError",
    "TreeopsError",
    "Unfolded",
    "draw",
    "linearize",
    "move_tags",
    "operations",
    "parse_conllu",
    "parse_rules",
    "read_conllu",
    "read_operations",
    "rewrite",
    "to_conllu",
    "to_svg",
    "transform",
    "unfold",
]
