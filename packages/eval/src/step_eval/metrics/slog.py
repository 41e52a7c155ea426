"""SLOG's scores: tree equality of variable-free logical forms, by generalization case."""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from statistics import fmean

# The 17 cases, with the names and the groups that the paper gives them.
GROUPS = {
    "Modifiers": {
        "PP_modif_iobj": "PP in indirect object NPs",
        "PP_modif_subj": "PP in subject NPs",
        "RC_modif_iobj": "RC in indirect object NPs",
        "RC_modif_subj": "RC in subject NPs",
    },
    "Novel gaps": {
        "RC_iobj_extracted": "Indirect object-extracted RC",
        "Q_iobj_ditransV": "Indirect object wh-questions",
    },
    "Wh-questions": {
        "Q_dobj_ditransV": "Direct object wh-questions",
        "Q_long_mv": "Wh-questions long movement",
        "Q_modified_NPs": "Wh-questions with modified NPs",
        "Q_subj_active": "Active subject wh-questions",
        "Q_subj_passive": "Passive subject wh-questions",
    },
    "Recursion": {
        "CP_5-12": "Deeper CP tail recursion",
        "PP_5-12": "Deeper PP recursion",
        "center_embed_5-12": "Deeper center embedding",
        "CP_3": "Shallower CP tail recursion",
        "PP_3": "Shallower PP recursion",
        "center_embed_3": "Shallower center embedding",
    },
}
CASES = {case: title for group in GROUPS.values() for case, title in group.items()}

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


def accuracies_by_case(
    name: str, cases: Sequence[str], correct: Sequence[bool]
) -> dict[str, float]:
    """`name/CASE` and `name/GROUP`, and `name` overall. Each case weighs the same."""
    outcomes = defaultdict(list)
    for case, right in zip(cases, correct, strict=True):
        outcomes[case].append(right)
    by_case = {case: 100 * fmean(rights) for case, rights in outcomes.items()}
    by_group = {
        group: fmean(tested)
        for group, members in GROUPS.items()
        if (tested := [by_case[case] for case in members if case in by_case])
    }
    parts = {f"{name}/{part}": accuracy for part, accuracy in (by_case | by_group).items()}
    return {name: fmean(by_case.values()), **parts}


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
