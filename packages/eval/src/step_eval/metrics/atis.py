"""ATIS logical forms in FunQL: reading both notations, and tree equality."""

import re
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

Node = TypeVar("Node")
Build = Callable[[str, list[Node]], Node]

UNORDERED = frozenset({"intersection", "or"})
_BINARY = frozenset({"_equals", "_miles_distant", "_services"})
_UNARY_PREFIXES = ("_", "argmax_", "argmin_", "sum_")
_UNARY = frozenset({
    "aircraft_code", "airline_code", "airport_code", "answer", "basis_type", "city_name",
    "class_description", "count", "day", "day_number", "day_period", "days_code", "dollar",
    "fare_basis_code", "flight_number", "hour", "integer", "manufacturer", "meal_code",
    "meal_description", "month", "not", "state_name", "time", "year",
})  # fmt: skip
_TOKEN = re.compile(r"[(),]|[^\s(),]+")
_PUNCTUATION = frozenset(["(", ")", ",", ""])


def arity(symbol: str) -> int:
    """The number of arguments of any symbol but `intersection` and `or`."""
    if symbol in _BINARY:
        return 2
    return int(symbol in _UNARY or symbol.startswith(_UNARY_PREFIXES))


def read_prefix(form: str, build: Build[Node]) -> Node | None:
    """Build the tree of `answer ( or _nonstop all _oneway all )` bottom-up; None if malformed."""
    tokens = iter(_TOKEN.findall(form))
    ancestors: list[tuple[str, list[Node]]] = []
    for token in tokens:
        if token == "(":
            ancestors.append((next(tokens, ""), []))
            if ancestors[-1][0] not in UNORDERED:
                return None
            continue
        if token == ")" and ancestors and ancestors[-1][0] in UNORDERED and ancestors[-1][1]:
            node = build(*ancestors.pop())
        elif token in _PUNCTUATION or token in UNORDERED:
            return None
        elif arity(token):
            ancestors.append((token, []))
            continue
        else:
            node = build(token, [])
        while ancestors:
            symbol, arguments = ancestors[-1]
            arguments.append(node)
            if len(arguments) != arity(symbol):
                break
            node = build(*ancestors.pop())
        else:
            return None if next(tokens, "") else node
    return None


def read_functional(form: str, build: Build[Node]) -> Node | None:
    """Build the tree of `answer(or(_nonstop(all),_oneway(all)))` bottom-up; None if malformed."""
    tokens = iter(_TOKEN.findall(form))
    ancestors: list[tuple[str, list[Node]]] = []
    while (symbol := next(tokens, "")) not in _PUNCTUATION:
        token = next(tokens, "")
        if token == "(":
            ancestors.append((symbol, []))
            continue
        node = build(symbol, [])
        while token == ")" and ancestors:
            symbol, arguments = ancestors.pop()
            node = build(symbol, [*arguments, node])
            token = next(tokens, "")
        if not ancestors:
            return None if token else node
        if token != ",":
            return None
        ancestors[-1][1].append(node)
    return None


def is_well_formed(form: str) -> bool:
    return same_tree(form, form)


def same_tree(gold: str, prediction: str) -> bool:
    """Tree equality, with the arguments of `intersection` and `or` in any order.

    The prediction must be in the notation of the gold form.
    """
    numbers: dict[Hashable, int] = {}

    # Equal trees get one number, so comparing needs no recursion at any depth.
    def number(symbol: str, arguments: Sequence[int]) -> int:
        ordered = sorted(arguments) if symbol in UNORDERED else arguments
        return numbers.setdefault((symbol, *ordered), len(numbers))

    for read in (read_prefix, read_functional):
        if (expected := read(gold, number)) is not None:
            return read(prediction, number) == expected
    return False
