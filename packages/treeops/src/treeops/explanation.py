"""One transformation of one sentence, laid out for a person."""

from collections.abc import Mapping, Sequence
from unicodedata import combining, east_asian_width

from treeops.errors import TreeopsError
from treeops.evaluation import LARGEST_JOINED_EAGERLY, Evaluator, operation_names
from treeops.linearization import dependents_of
from treeops.operation import Operation
from treeops.tree import Tree
from treeops.unfolding import unfold


def draw(tree: Tree) -> str:
    """The tree as an outline, one word a line.

    >>> print(draw(Tree(["Mary", "sleeps"], [2, 0], ["nsubj", "root"])))
    sleeps
    └─ nsubj: Mary
    """
    dependents = dependents_of(tree)
    lines = []
    waiting = [(dependents[0][0], "", "")]
    while waiting:
        word, lead, indent = waiting.pop()
        lines.append(lead + tree.forms[word - 1])
        for dependent in reversed(dependents[word]):
            branch, below = ("└─", "   ") if dependent == dependents[word][-1] else ("├─", "│  ")
            label = tree.relations[dependent - 1]
            waiting.append((dependent, f"{indent}{branch} {label}: ", indent + below))
    return "\n".join(lines)


def explain(tree: Tree, rules: Mapping[str, Operation]) -> str:
    """The dependency tree, the unfolded tree, each partial result and the output."""
    if len(tree) > LARGEST_JOINED_EAGERLY:
        raise TreeopsError(
            f"this sentence has {len(tree)} words, and explain shows at most "
            f"{LARGEST_JOINED_EAGERLY}; apply takes any length"
        )
    partial_results: list[str] = []

    def join_and_keep(parts: Sequence[str]) -> str:
        partial_results.append(" ".join(parts))
        return partial_results[-1]

    unfolded, named = unfold(tree), {text: operation.name for text, operation in rules.items()}
    output = Evaluator(str, join_and_keep, rules.values()).evaluate(unfolded, named)
    names = operation_names(tree, named)
    rows = [
        (f"{relation}={names[word] or 'concat'}", result)
        for (_, word, relation, _), result in zip(unfolded._nodes, partial_results, strict=True)
    ]
    sections = {
        "Dependency tree": draw(tree),
        "Unfolded tree": str(unfolded),
        "Partial results": table(rows),
        "Output": output,
    }
    return "\n\n".join(
        title + "".join(f"\n  {line}" for line in body.split("\n"))
        for title, body in sections.items()
        if body
    )


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(_padded, row, widths)).rstrip() for row in rows)


def _padded(text: str, width: int) -> str:
    return text + " " * (width - _width(text))


def _width(text: str) -> int:
    """In a terminal, an accent takes no cell of its own and a Chinese character takes two."""
    return sum(1 + (east_asian_width(each) in "WF") for each in text if not combining(each))
