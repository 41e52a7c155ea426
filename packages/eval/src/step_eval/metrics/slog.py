"""Tree equality for SLOG's variable-free logical forms."""

import re
from collections.abc import Hashable

_TOKEN = re.compile(r"[(),=*?.]|[^\s(),=*?.]+")
_NMOD = re.compile(r"\bnmod\s*\.\s*")
_PUNCTUATION = frozenset(["(", ")", ",", "=", "*", ".", ""])


def without_nmod(form: str) -> str:
    """Shorten `nmod . on = tree` to `on = tree`, as the paper does."""
    return _NMOD.sub("", form)


def is_well_formed(form: str) -> bool:
    return _tree_number(form, {}) is not None


def same_tree(gold: str, prediction: str) -> bool:
    """Whether both are the same tree when each node's children are a set."""
    numbers: dict[Hashable, int] = {}
    predicted = _tree_number(prediction, numbers)
    return predicted is not None and (
        gold == prediction or predicted == _tree_number(gold, numbers)
    )


def close_brackets(form: str) -> str:
    return form + " )" * (form.count("(") - form.count(")"))


def _tree_number(form: str, numbers: dict[Hashable, int]) -> int | None:
    """Read `node = [*] word [( role = node {, role = node} )]`; None if the form is not one node.

    Equal trees get one number from `numbers`, so comparing needs no recursion at any depth.
    """
    tokens = iter([*_TOKEN.findall(without_nmod(form)), "", "", ""])
    ancestors: list[tuple[tuple[str, bool, str], set[int]]] = []
    role = ""
    while True:
        word = next(tokens)
        if definite := word == "*":
            word = next(tokens)
        if word in _PUNCTUATION:
            return None
        label = (role, definite, word)
        token = next(tokens)
        if token == "(":
            ancestors.append((label, set()))
        else:
            node = numbers.setdefault(label, len(numbers))
            while token == ")" and ancestors:
                label, children = ancestors.pop()
                node = numbers.setdefault((label, frozenset({*children, node})), len(numbers))
                token = next(tokens)
            if not ancestors:
                return None if token else node
            if token != ",":
                return None
            ancestors[-1][1].add(node)
        role = next(tokens)
        if role in _PUNCTUATION or next(tokens) != "=":
            return None
