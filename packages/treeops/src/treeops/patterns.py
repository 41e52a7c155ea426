"""Rules as people write them, such as `obj=rev`, and the patterns by which they choose edges.

A pattern is like `obj`, `nmod:*`, `*` or `obj[upos=PRON,head.lemma=see|hear]`.
"""

import re
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, NoReturn, TypeVar

from treeops.conditions import COLUMNS, Condition, check_tree
from treeops.errors import TreeopsError, suggestion
from treeops.operation import Operation, find_operation
from treeops.operation import operations as built_in
from treeops.relations import covers, relations_for
from treeops.tree import Tree

Value = TypeVar("Value")

_RELATION = re.compile(r"\*|[^\[\]*=\s]+(?:(?<=:)\*)?")
_KEY = re.compile(r"\s*(?:(head|dep)\.)?(\w+(?:\[\w+\])?)\s*")
_COMPARISON = re.compile(r"(!?)=\s*")
_VALUE = re.compile(r"""\s*(?:"([^"]+)"|'([^']+)')\s*(?=[,|\]])|([^,\]=|]+)""")


class Pattern(NamedTuple):
    relation: str
    conditions: tuple[Condition, ...]

    @property
    def specificity(self) -> tuple[int, int]:
        """The relation counts first, and then the number of conditions."""
        return (self.relation != "*") + (not self.relation.endswith("*")), len(self.conditions)

    def describes(self, tree: Tree, word: int, relation: str) -> bool:
        """Whether it chooses this word, counted from 0, which has this relation."""
        fits = covers(self.relation, relation)
        return fits and all(each.holds(tree, word) for each in self.conditions)


def is_pattern(text: str) -> bool:
    """Whether it is, or has, more than plain relations."""
    return "*" in text or "[" in text


def choose(tree: Tree, by_pattern: Mapping[str, Value]) -> list[Value | None]:
    """For each word, the value of the most specific pattern that matches; of equals, the first."""
    pairs = [
        (parse_pattern(text) if text not in tree.relations else Pattern(text, ()), value)
        for text, value in by_pattern.items()
    ]
    relations = _checked_relations(tree, [pattern for pattern, _ in pairs])
    pairs.sort(key=lambda pair: pair[0].specificity, reverse=True)
    return [
        next((value for pattern, value in pairs if pattern.describes(tree, word, relation)), None)
        if tree.heads[word]  # The root has no edge.
        else None
        for word, relation in enumerate(relations)
    ]


def words_by_pattern(tree: Tree, texts: Iterable[str]) -> dict[str, list[int]]:
    """The positions of the words that each pattern chooses. The root can be one."""
    patterns = {text: parse_pattern(text) for text in texts}
    relations = _checked_relations(tree, list(patterns.values()))
    return {
        text: [n for n, relation in enumerate(relations) if pattern.describes(tree, n, relation)]
        for text, pattern in patterns.items()
    }


def _checked_relations(tree: Tree, patterns: Sequence[Pattern]) -> Sequence[str]:
    for pattern in patterns:
        for condition in pattern.conditions:
            check_tree(condition, tree)
    return relations_for(tree, [pattern.relation for pattern in patterns])


def parse_rules(
    rules: Iterable[str], operations: Iterable[Operation] | None = None, edits: Container[str] = ()
) -> dict[str, str]:
    """Pattern to operation name, checked against `operations` (default: the built-in ones).

    A rule may also name one of `edits`.

    >>> parse_rules(["obj=revl-rel"])
    {'obj': 'rev-rel'}
    """
    known = tuple(built_in() if operations is None else operations)
    parsed: dict[str, str] = {}
    for rule in rules:
        parts = rule.rpartition("=") if "[" in rule.partition("=")[0] else rule.partition("=")
        relation, _, name = (part.strip() for part in parts)
        if name.endswith("]") and "[" in relation and "]" not in relation:
            name = ""  # That was the = of a condition.
        if not relation or not name:
            raise TreeopsError(f"{rule!r} is no rule; write RELATION=OPERATION, such as obj=rev")
        parse_pattern(relation)
        name = name if name in edits else find_operation(name, known).name
        if parsed.setdefault(relation, name) != name:
            raise TreeopsError(
                f"{relation} has two rules, {parsed[relation]} and {name}; keep one of them"
            )
    return parsed


@lru_cache(maxsize=1024)
def parse_pattern(text: str) -> Pattern:
    """An error points at the place of the mistake."""
    if not is_pattern(text):
        return Pattern(text, ())
    at = 0

    def fail(problem: str) -> NoReturn:
        raise TreeopsError(f"{problem}\n  {text}\n  {' ' * at}^")

    def take(part: re.Pattern[str], expected: str) -> re.Match[str]:
        nonlocal at
        if not (match := part.match(text, at)):
            fail(f"expected {expected}")
        at = match.end()
        return match

    relation, conditions = take(_RELATION, "a relation, or * for any")[0], list[Condition]()
    if at == len(text):
        return Pattern(relation, ())
    if text[at] != "[":
        fail("expected [ or the end; a * stands alone, or last as in nmod:*")
    while text[at : at + 1] == ("," if conditions else "["):
        at += 1
        key = take(_KEY, "upos, xpos, lemma, form or a feature such as Number")
        is_feature = key[2][0].isupper() and key[2].lower() not in ("upos", "xpos", "pos", "lemma")
        if key[2] not in COLUMNS and not is_feature:
            at = key.start(2)
            hint = suggestion(key[2], COLUMNS)
            fail(f"{key[2]} is no column, nor a feature such as Number.{hint}")
        negated = bool(take(_COMPARISON, "= or !=")[1])
        values = [take(_VALUE, "a value; put a comma or a bracket in quotes")]
        while text[at : at + 1] == "|":
            at += 1
            values.append(take(_VALUE, "a value"))
        texts = frozenset(value[1] or value[2] or value[3].strip() for value in values)
        conditions.append(Condition(key[1] == "head", key[2], texts, negated))
    if text[at:] != "]":
        at += text[at : at + 1] == "]"
        fail("expected the end" if text[at - 1] == "]" else "expected a comma or ]")
    return Pattern(relation, tuple(conditions))
