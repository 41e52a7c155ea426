"""Rules as people write them: `obj=rev`."""

from collections.abc import Container, Iterable

from treeops.errors import TreeopsError
from treeops.operation import Operation, find_operation
from treeops.operation import operations as built_in
from treeops.patterns import parse_pattern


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
