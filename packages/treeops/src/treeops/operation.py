"""Operations: templates that say how a head and one dependent are put together."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from treeops.errors import TreeopsError, suggestion

Dialect = Literal["paper", "released"]
DIALECTS: tuple[Dialect, ...] = ("paper", "released")

# What is true of a node, as bits. A template is resolved once for each combination.
LEFT, LEAF, FIRST, LAST = 1, 2, 4, 8
SITUATIONS = 16

_CONDITIONS = {"left": LEFT, "leaf": LEAF, "first": FIRST, "last": LAST}
SLOTS = ("{head}", "{dep}", "{label}", "{head.lemma}", "{dep.lemma}")
_PLACEHOLDERS = (*SLOTS, "{left}", "{right}")
_CONDITIONAL = re.compile(r"\[(!?)([A-Za-z]+)\](.+)")


class _Piece(NamedTuple):
    text: str
    condition: int
    wanted: int


@dataclass(frozen=True, slots=True)
class Operation:
    """A named template: pieces with spaces between them.

    A piece is a literal word, or one of `{head}`, `{dep}`, `{left}`, `{right}`, `{label}`,
    `{head.lemma}` and `{dep.lemma}`. With `[condition]` or `[!condition]` in front, it counts only
    if the dependent is, or is not, `left` of its head, a `leaf`, or the `first` or `last` that
    its head takes with this operation.
    """

    name: str
    template: str

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[^\s=]+", self.name):
            raise TreeopsError(f"operation {self.name!r}: a name needs text without spaces or '='")
        try:
            resolve(self.template)
        except TreeopsError as error:
            raise TreeopsError(f"operation {self.name!r}: {error}") from None

    def pieces(self, *, left: bool, leaf: bool, first: bool, last: bool) -> tuple[str, ...]:
        """The template at one node: no conditions, and `{head}` and `{dep}` for the two sides."""
        return resolve(self.template)[LEFT * left | LEAF * leaf | FIRST * first | LAST * last]


@cache
def resolve(template: str) -> tuple[tuple[str, ...], ...]:
    """For each situation, the literal words and `SLOTS` that the template comes to."""
    pieces = [_piece(text) for text in template.split()]
    variants = []
    for situation in range(SITUATIONS):
        left, right = ("{dep}", "{head}") if situation & LEFT else ("{head}", "{dep}")
        sides = {"{left}": left, "{right}": right}
        words = [sides.get(p.text, p.text) for p in pieces if situation & p.condition == p.wanted]
        if not words:
            raise TreeopsError("the template must always give at least one word")
        if words.count("{head}") > 1 or words.count("{dep}") > 1:
            raise TreeopsError(
                "the head and the dependent may each stand once, "
                "or the output would double at every node"
            )
        variants.append(tuple(words))
    return tuple(variants)


def _piece(text: str) -> _Piece:
    condition = wanted = 0
    if match := _CONDITIONAL.fullmatch(text):
        negated, name, text = match.groups()
        if name not in _CONDITIONS:
            raise TreeopsError(f"unknown condition {name!r}; use one of {', '.join(_CONDITIONS)}")
        condition = _CONDITIONS[name]
        wanted = 0 if negated else condition
    if re.match(rf"\[!?({'|'.join(_CONDITIONS)})\]", text):
        raise TreeopsError(
            f"{text!r}: one condition stands directly before its piece, as in [left]x"
        )
    if re.search(r"\{.|.\}", text) and text not in _PLACEHOLDERS:
        raise TreeopsError(
            f"unknown placeholder {text!r}. Put spaces around each of "
            f"{', '.join(_PLACEHOLDERS)}.{suggestion(text, _PLACEHOLDERS)}"
        )
    return _Piece(text, condition, wanted)


_PAPER = {
    "concat": "{left} {right}",
    "rev": "{right} {left}",
    "concat-rel": "{left} {label} {right}",
    "rev-rel": "{right} {label} {left}",
    "bracket": "{head} ( {label} {dep} )",
    "br-invert": "{dep} ( {label} by {head} )",
    "bracket-2": "( {head} {label} {dep} )",
    "bracket-2-inv": "( {dep} {label} {head} )",
    "bracket-3": "{head} ( {dep} )",
    "bracket-4": "{head} {label} ( {dep} )",
    "bracket-5": "{head} [first]( [!first], {label} {dep} [last])",
    "triple": "{head} ( {head.lemma} {label} {dep.lemma} ) {dep}",
    "triple-inv": "{head} ( {dep.lemma} {label} by {head.lemma} ) {dep}",
    "ignore-dep": "{head}",
}
_RELEASED = _PAPER | {
    "bracket-2-inv": "( {dep} {label} by {head} )",
    "triple": "{head} ( {head.lemma} {label} {dep.lemma} ) [!leaf]{dep}",
    "triple-inv": "{head} ( {dep.lemma} {label} by {head.lemma} ) [!leaf]{dep}",
}
_PAPER_SPELLINGS = {"revl-rel": "rev-rel"}


def check_dialect(dialect: str) -> None:
    if dialect not in DIALECTS:
        raise TreeopsError(f"unknown dialect {dialect!r}; use 'paper' or 'released'")


@cache
def operations(dialect: Dialect = "paper") -> tuple[Operation, ...]:
    """The 14 built-in operations, in the paper's order."""
    check_dialect(dialect)
    templates = _PAPER if dialect == "paper" else _RELEASED
    return tuple(Operation(name, template) for name, template in templates.items())


def find_operation(name: str, known: Iterable[Operation]) -> Operation:
    """The operation called `name`, or an error that suggests the nearest one."""
    by_name = {operation.name: operation for operation in known}
    found = by_name.get(name) or by_name.get(_PAPER_SPELLINGS.get(name, name))
    if found is None:
        hint = suggestion(name, by_name) or f" Choose from {', '.join(by_name)}."
        raise TreeopsError(f"unknown operation {name!r}.{hint}")
    return found


def read_operations(path: str | os.PathLike[str]) -> tuple[Operation, ...]:
    """Users' own operations, from lines of `name = template`. `#` starts a comment line."""
    taken = {operation.name for operation in operations()} | set(_PAPER_SPELLINGS)
    found = []
    text = Path(path).read_text(encoding="utf-8-sig", errors="replace")
    for number, line in enumerate(text.split("\n"), 1):
        name, equals, template = (part.strip() for part in line.partition("="))
        try:
            if "\ufffd" in line:
                raise TreeopsError("this is not UTF-8. Save the file as UTF-8.")
            if not line.strip() or name.startswith("#"):
                continue
            if not equals:
                raise TreeopsError("write each operation as: name = template")
            if "#" in template.split():
                raise TreeopsError("a comment needs a line of its own")
            if name in taken:
                raise TreeopsError(f"there is an operation {name!r} already; choose another name")
            found.append(Operation(name, " ".join(template.split())))
        except TreeopsError as error:
            raise TreeopsError(f"{os.fspath(path)}, line {number}: {error}") from None
        taken.add(name)
    return tuple(found)
