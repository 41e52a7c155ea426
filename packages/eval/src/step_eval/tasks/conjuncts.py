"""Sorts the conjuncts of ATIS forms by their alignment with the question (the paper's A.1)."""

from collections.abc import Iterable

import numpy as np

from step_eval.metrics.atis import UNORDERED, read_prefix
from step_eval.tasks.ibm1 import Ibm1


def train_aligner(pairs: Iterable[tuple[str, str]]) -> Ibm1:
    """Brackets come from no word, so they are left out."""
    return Ibm1(
        [
            (question.split(), [symbol for symbol in form.split() if symbol not in ("(", ")")])
            for question, form in pairs
        ]
    )


def sort_conjuncts(question: str, form: str, aligner: Ibm1) -> str:
    """Order each intersection's arguments by the sum of their symbols' expected positions."""
    words = question.split()
    positions = np.arange(len(words) + 1)

    def build(symbol: str, arguments: list[tuple[float, str]]) -> tuple[float, str]:
        if symbol == "intersection":
            # Rounded, so that a tie is a tie on every machine.
            arguments = sorted(arguments, key=lambda argument: round(argument[0], 6))
        of_symbol = float(aligner.posterior(symbol, words) @ positions)
        text = " ".join([symbol, *(argument for _, argument in arguments)])
        total = of_symbol + sum(position for position, _ in arguments)
        return total, f"( {text} )" if symbol in UNORDERED else text

    tree = read_prefix(form, build)
    return form if tree is None else tree[1]
