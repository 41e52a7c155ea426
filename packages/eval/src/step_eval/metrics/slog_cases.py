"""SLOG's 17 generalization cases, with the names and the groups that the paper gives them."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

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
