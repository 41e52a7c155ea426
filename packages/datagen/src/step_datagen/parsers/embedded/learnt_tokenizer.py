"""A tokenizer for any language, as `train-parser` learns it from a treebank.

Text between spaces falls into *atoms*: runs of letters, runs of digits, and single other
characters. A linear classifier says which neighbouring atoms belong to different tokens. A table
then gives the words of multiword tokens, and a second classifier decides the ambiguous ones.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

import msgspec
import regex

from step_datagen.parsers.embedded.features import typewritten

# Scripts without spaces, in which a word may end after any letter.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_ATOM = regex.compile(
    rf"(?:https?://|www\.)[!-~]*[a-zA-Z0-9/]|[[\p{{L}}\p{{M}}]--[{_UNSPACED}]]+|\d+|\X", regex.V1
)

Weights = Mapping[str, float]


class LearntTokenizer(msgspec.Struct, frozen=True):
    boundaries: dict[str, float]
    """The weights of `boundary_features`. A sum above 0 is a boundary."""
    multiwords: dict[str, list[str]]
    """By the lower-case token."""
    contexts: dict[str, float]
    """The weights of `context_features`. A sum below 0 keeps a token whole."""

    def split_run(self, run: str) -> list[str]:
        """The tokens of a text without spaces. Joined, they are that text again."""
        if len(parts := atoms(run)) == 1:
            return parts
        scores = (score(self.boundaries, features) for features in boundary_features(parts))
        cuts = [0, *(place for place, total in enumerate(scores, 1) if total > 0), len(parts)]
        return ["".join(parts[start:end]) for start, end in pairwise(cuts)]

    def expand(self, tokens: Sequence[str]) -> Iterable[list[str]]:
        """The words of each of a paragraph's tokens."""
        for place, token in enumerate(tokens):
            words = self.multiwords.get(token.lower())
            if not words or score(self.contexts, context_features(tokens, place)) < 0:
                yield [token]
            elif token.isupper():
                yield [word.upper() for word in words]
            else:
                yield [words[0].capitalize() if token[0].isupper() else words[0], *words[1:]]


def atoms(run: str) -> list[str]:
    found: list[str] = _ATOM.findall(run)
    return found


def boundary_features(parts: Sequence[str]) -> Iterable[list[str]]:
    """For each place between two atoms."""
    texts = ["", *(typewritten(part).lower() for part in parts), ""]
    shapes = ["", *map(_shape, parts), ""]
    for at in range(len(parts) - 1):
        (a, b, c, d), (sa, sb, sc, sd) = texts[at : at + 4], shapes[at : at + 4]
        views = [(), (b,), (c,), (sb,), (sc,), (b, c), (sb, sc), (b, sc), (sb, c), (a, b), (c, d)]
        views += [(a, b, sc), (sb, c, d), (b, c, sd), (sa, sb, sc), (sb, sc, sd), (sa, sb, sc, sd)]
        yield [f"{number} {' '.join(view)}" for number, view in enumerate(views)]


def context_features(tokens: Sequence[str], at: int) -> list[str]:
    def word(offset: int) -> str:
        return tokens[at + offset].lower() if 0 <= at + offset < len(tokens) else ""

    before, capital = word(-1), str(tokens[at][0].isupper())
    views = "", capital, before, before[-1:], before[-2:], before[-3:], word(-2), word(1)
    return [f"{word(0)} {number} {view}" for number, view in enumerate(views)]


def score(weights: Weights, features: Iterable[str]) -> float:
    return sum(weights.get(feature, 0.0) for feature in features)


def _shape(atom: str) -> str:
    if atom[0].isalpha():
        return ("X" if atom[0].isupper() else "x") * min(2, len(atom))
    return "9" * min(4, len(atom)) if atom.isdecimal() else typewritten(atom)
