"""Word order: the places of a head and its dependents, as their relations ask."""

from collections.abc import Sequence
from itertools import permutations

from treeops.errors import TreeopsError
from treeops.linearization import dependents_of
from treeops.patterns import choose, parse_pattern
from treeops.tree import Tree

Order = str | Sequence[str | Sequence[str]]

HEAD = "head"
CLAUSE_ORDERS = tuple(map("".join, permutations("svo")))

_ROLES = {"s": ("nsubj:*", "csubj:*"), "v": (HEAD,), "o": ("obj:*",)}
# What makes a phrase with its head, and so moves with it: `has not seen`, `the old house`.
_CLOSE = """
    acl advmod amod appos aux auxpass case clf compound cop det expl fixed flat goeswith neg nmod
    nummod poss prt relcl
"""
_MOVES_WITH_HEAD = frozenset(_CLOSE.split())


def reordered(tree: Tree, order: Order) -> list[int]:
    """The words' positions, counted from 0, in their new order. Each subtree stands together."""
    ranks = _ranks(order)
    head_rank = ranks.pop(HEAD)
    rank_of, dependents = choose(tree, ranks), dependents_of(tree)
    positions, waiting = [], [(dependents[0][0] - 1, False)]
    while waiting:
        word, is_opened = waiting.pop()
        if is_opened:
            positions.append(word)
            continue
        family = sorted([word, *(number - 1 for number in dependents[word + 1])])
        own = {
            n: rank for n in family if (rank := head_rank if n == word else rank_of[n]) is not None
        }
        waiting += ((n, n == word) for n in reversed(_arranged(tree, family, word, own)))
    return positions


def _ranks(order: Order) -> dict[str, int]:
    if isinstance(order, str):
        if order.lower() not in CLAUSE_ORDERS:
            raise TreeopsError(
                f"unknown order {order!r}. Use one of {', '.join(CLAUSE_ORDERS)}, or a list of "
                f"patterns with {HEAD!r} among them."
            )
        order = [_ROLES[role] for role in order.lower()]
    ranks: dict[str, int] = {}
    for rank, place in enumerate(order):
        for pattern in [place] if isinstance(place, str) else place:
            parse_pattern(pattern)
            if ranks.setdefault(pattern, rank) != rank:
                raise TreeopsError(f"{pattern} has two places in the order; keep one")
    if HEAD not in ranks:
        raise TreeopsError(f"an order needs {HEAD!r}, which stands for the head's own place")
    return ranks


def _arranged(tree: Tree, family: list[int], head: int, ranks: dict[int, int]) -> list[int]:
    """Those with a rank trade places among themselves, and all others stay where they are."""
    if len(ranks) < 2:
        return family
    place = family.index(head)
    first = place - _phrase_length(tree, family[:place][::-1], ranks)
    end = place + 1 + _phrase_length(tree, family[place + 1 :], ranks)
    units = [*family[:first], head, *family[end:]]
    moving = iter(sorted((unit for unit in units if unit in ranks), key=ranks.__getitem__))
    units = [next(moving) if unit in ranks else unit for unit in units]
    return [word for unit in units for word in (family[first:end] if unit == head else [unit])]


def _phrase_length(tree: Tree, outwards: Sequence[int], ranks: dict[int, int]) -> int:
    """How many of a head's neighbours on one side move with it."""
    length = 0
    for number, word in enumerate(outwards, 1):
        relation = tree.relations[word].partition(":")[0]
        if word in ranks or not (relation in _MOVES_WITH_HEAD or relation == "punct"):
            break
        length = length if relation == "punct" else number
    return length
