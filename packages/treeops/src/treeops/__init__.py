"""Transformations of dependency trees, in pure Python.

>>> tree = Tree("Mary saw a cat".split(), [2, 0, 4, 2], ["nsubj", "root", "det", "obj"])
>>> " ".join(transform(tree, {"obj": "bracket"}))
'Mary saw ( obj a cat )'
"""

from treeops.conllu import format_conllu, parse_conllu, read_conllu, to_conllu
from treeops.edit_rules.applying import EDITS, MOST_EDITED_WORDS, apply_edits
from treeops.edit_rules.sampling import TAG_PATTERNS, RandomEdit, edit_at_random, sample_edits
from treeops.edited import Edited
from treeops.edited import Edited as Rewritten
from treeops.editing import change, delete, insert, move, reinflect, replace, take
from treeops.english.auxiliaries import auxiliary_lemmas
from treeops.errors import TreeError, TreeopsError
from treeops.evaluation import Evaluator, transform
from treeops.explanation import draw
from treeops.inflection import Inflector, inflect
from treeops.linearization import linearize
from treeops.operation import Dialect, Operation, operations, read_operations
from treeops.patterns import parse_rules
from treeops.rewriting import rewrite, to_svg
from treeops.sampling import RuleSampler
from treeops.tagging import move_tags
from treeops.tagsets import tagset_of
from treeops.tree import Token, Tree
from treeops.unfolding import Node, Unfolded, unfold
from treeops.words import Word, find, find_all

__all__ = [
    "EDITS",
    "MOST_EDITED_WORDS",
    "TAG_PATTERNS",
    "Dialect",
    "Edited",
    "Evaluator",
    "Inflector",
    "Node",
    "Operation",
    "RandomEdit",
    "Rewritten",
    "RuleSampler",
    "Token",
    "Tree",
    "TreeError",
    "TreeopsError",
    "Unfolded",
    "Word",
    "apply_edits",
    "auxiliary_lemmas",
    "change",
    "delete",
    "draw",
    "edit_at_random",
    "find",
    "find_all",
    "format_conllu",
    "inflect",
    "insert",
    "linearize",
    "move",
    "move_tags",
    "operations",
    "parse_conllu",
    "parse_rules",
    "read_conllu",
    "read_operations",
    "reinflect",
    "replace",
    "rewrite",
    "sample_edits",
    "tagset_of",
    "take",
    "to_conllu",
    "to_svg",
    "transform",
    "unfold",
]
