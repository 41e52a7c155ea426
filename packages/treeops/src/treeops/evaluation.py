"""Evaluating an unfolded tree under a transformation."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from operator import itemgetter
from typing import Any, Generic, NamedTuple, TypeVar

from treeops.errors import TreeopsError
from treeops.operation import (
    FIRST,
    LAST,
    LEFT,
    SLOTS,
    Dialect,
    Operation,
    find_operation,
    resolve,
)
from treeops.operation import operations as built_in
from treeops.patterns import choose, is_pattern
from treeops.relations import relations_for
from treeops.tree import Tree
from treeops.unfolding import Unfolded, unfold

Text = TypeVar("Text")

# Joining at every node copies the output once for each level of the tree. That is the fastest way
# for sentences. Larger trees join once, at the end, which keeps the time linear.
LARGEST_JOINED_EAGERLY = 256


class _Compiled(NamedTuple):
    pickers: list[Callable[[list[Any]], Sequence[Any]]]  # One for each situation.
    uses_lemmas: bool
    uses_groups: bool


class _Rope(list[Any]):
    """Parts that wait to be joined."""


class Evaluator(Generic[Text]):
    """Applies transformations, for any idea of what text is.

    `word` turns a word into text, and `join` puts a sequence of texts one after another:

    >>> tree = Tree(["Mary", "sleeps"], [2, 0], ["nsubj", "root"])
    >>> Evaluator(str.upper, " ".join).evaluate(unfold(tree), {"nsubj": "bracket"})
    'SLEEPS ( NSUBJ MARY )'
    """

    def __init__(
        self,
        word: Callable[[str], Text],
        join: Callable[[Sequence[Text]], Text],
        operations: Iterable[Operation] | None = None,
    ) -> None:
        self._word, self._join = word, join
        self._operations = tuple(built_in() if operations is None else operations)
        variants: dict[str, tuple[tuple[str, ...], ...]] = {}
        for operation in self._operations:
            resolved = resolve(operation.template)
            if variants.setdefault(operation.name, resolved) != resolved:
                raise TreeopsError(f"two operations are called {operation.name!r}; rename one")
        # An operation picks its parts from one list: the node's own slots, then all literals.
        places = list(dict.fromkeys(chain(SLOTS, *chain(*variants.values()))))
        self._slots: list[Any] = [None] * len(SLOTS) + [word(w) for w in places[len(SLOTS) :]]
        self._compiled = {name: _compile(variants[name], places) for name in variants}

    def evaluate(self, unfolded: Unfolded, rules: Mapping[str, str]) -> Text:
        """The output of `rules`, pattern to operation name. Other edges get `concat`."""
        return self._evaluate(unfolded, rules, list(map(self._word, unfolded.tree.forms)))

    def _evaluate(self, unfolded: Unfolded, rules: Mapping[str, str], results: list[Any]) -> Text:
        """`results` starts as the text of each word."""
        names = operation_names(unfolded.tree, rules)
        word, lemmas, nodes = self._word, unfolded.tree.lemmas, unfolded._nodes
        eager = len(lemmas) <= LARGEST_JOINED_EAGERLY
        join: Callable[[Any], Any] = self._join if eager else _Rope
        slots, compiled = self._slots.copy(), self._compiled
        groups = None
        for head, dependent, relation, situation in nodes:
            if (name := names[dependent]) is None:
                if situation & LEFT:
                    results[head] = join((results[dependent], results[head]))
                else:
                    results[head] = join((results[head], results[dependent]))
                continue
            pickers, uses_lemmas, uses_groups = compiled.get(name) or self._find_by_other_spelling(
                name
            )
            if uses_lemmas:
                slots[3], slots[4] = word(lemmas[head]), word(lemmas[dependent])
            if uses_groups:
                groups = groups or _places_in_groups(nodes, names)
                situation |= groups[dependent]
            slots[0], slots[1], slots[2] = results[head], results[dependent], word(relation)
            results[head] = join(pickers[situation](slots))
        result: Text = results[unfolded._root]
        return result if eager else self._join(_flatten(result))

    def _find_by_other_spelling(self, name: str) -> _Compiled:
        return self._compiled[find_operation(name, self._operations).name]


def transform(
    tree: Tree | Unfolded,
    rules: Mapping[str, str | Operation],
    dialect: Dialect = "paper",
) -> list[str]:
    """The output words. A rule gives a pattern a built-in operation's name, or an `Operation`.

    >>> tree = Tree("Mary saw a cat".split(), [2, 0, 4, 2], ["nsubj", "root", "det", "obj"])
    >>> transform(tree, {"obj": "rev"})
    ['a', 'cat', 'Mary', 'saw']
    """
    evaluator, names = _evaluator_for(rules, dialect)
    return evaluator.evaluate(unfold(tree) if isinstance(tree, Tree) else tree, names)


def transform_aligned(
    tree: Tree, rules: Mapping[str, str | Operation], dialect: Dialect
) -> list[tuple[str, int | None]]:
    """Each output word with its position in the tree, or None if an operation added it."""
    evaluator, names = _evaluator_for(rules, dialect)
    # The tree's words go through as their positions, so only what an operation adds is text.
    output = evaluator._evaluate(unfold(tree), names, [[n] for n in range(len(tree))])
    return [(tree.forms[item], item) if isinstance(item, int) else (item, None) for item in output]


def operation_names(tree: Tree, rules: Mapping[str, str]) -> list[str | None]:
    """The operation that the rules give the edge to each word."""
    if is_pattern("".join(rules)):
        return choose(tree, rules)
    return list(map(rules.get, relations_for(tree, rules)))


def _evaluator_for(
    rules: Mapping[str, str | Operation], dialect: Dialect
) -> tuple[Evaluator[list[Any]], Mapping[str, Any]]:
    evaluator = _list_evaluator(dialect, ())
    if evaluator._compiled.keys() >= set(rules.values()):
        return evaluator, rules
    custom = tuple(dict.fromkeys(rule for rule in rules.values() if isinstance(rule, Operation)))
    evaluator = _list_evaluator(dialect, custom)
    names = {
        relation: rule.name if isinstance(rule, Operation) else rule
        for relation, rule in rules.items()
    }
    # A misspelt rule is an error even if its relation is absent.
    for name in set(names.values()) - evaluator._compiled.keys():
        evaluator._find_by_other_spelling(name)
    return evaluator, names


@lru_cache(maxsize=64)
def _list_evaluator(dialect: Dialect, custom: tuple[Operation, ...]) -> Evaluator[list[Any]]:
    return Evaluator(
        lambda word: [word], lambda parts: list(chain(*parts)), built_in(dialect) + custom
    )


def _compile(variants: Sequence[tuple[str, ...]], places: list[str]) -> _Compiled:
    pickers: list[Callable[[list[Any]], Sequence[Any]]] = []
    for variant in variants:
        first, *others = (places.index(piece) for piece in variant)
        # With one index, itemgetter would return the part and not a sequence of parts.
        pickers.append(
            itemgetter(first, *others) if others else itemgetter(slice(first, first + 1))
        )
    return _Compiled(
        pickers,
        uses_lemmas=not {"{head.lemma}", "{dep.lemma}"}.isdisjoint(chain(*variants)),
        uses_groups=any(v != variants[n & ~(FIRST | LAST)] for n, v in enumerate(variants)),
    )


def _places_in_groups(
    nodes: Iterable[tuple[int, int, str, int]], names: Sequence[str | None]
) -> dict[int, int]:
    """Whether each dependent is the first and the last that its head takes with its operation."""
    places: dict[int, int] = {}
    latest: dict[tuple[int, str], int] = {}
    for head, dependent, _, _ in nodes:
        if (name := names[dependent]) is not None:
            group = head, name
            if group in latest:
                places[latest[group]] &= ~LAST
                places[dependent] = LAST
            else:
                places[dependent] = FIRST | LAST
            latest[group] = dependent
    return places


def _flatten(rope: Any) -> list[Any]:
    parts, waiting = [], [rope]
    while waiting:
        part = waiting.pop()
        if isinstance(part, _Rope):
            waiting += reversed(part)
        else:
            parts.append(part)
    return parts
