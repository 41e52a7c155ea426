"""The spacing and the text of parsed sentences, from the paragraph that they stand in."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from step_datagen.forest.annotations import NO_SPACE
from treeops import Token, Tree


def spaceless(text: str) -> str:
    return "".join(text.split())


def spaces_after(forms: Iterable[str], text: str) -> list[bool]:
    """Whether a space, or the end, follows each form in the text that they spell."""
    before_space = set(accumulate(map(len, text.split())))
    return [end in before_space for end in accumulate(len(spaceless(form)) for form in forms)]


def located(paragraph: str, items: Sequence[Tree | str]) -> Iterator[list[tuple[Token, int]]]:
    """Each sentence's tokens, with where they end in the paragraph without its spaces.

    A dropped sentence has none, nor has one whose characters the parser has changed.
    """
    text, start = spaceless(paragraph), 0
    for item in items:
        tokens = [] if isinstance(item, str) else list(item.tokens())
        forms = [spaceless(token.form) for token in tokens]
        found = text.find("".join(forms), start)
        if found < 0:
            yield []
            continue
        ends = list(accumulate(map(len, forms), initial=found))
        start = ends[-1]
        yield list(zip(tokens, ends[1:], strict=True))


def spelt(paragraph: str, items: Sequence[Tree | str]) -> list[Tree | str]:
    """The sentences of a paragraph, each tree with its spacing and its text."""
    before_space = set(accumulate(map(len, paragraph.split())))
    return [
        _spelt(item, tokens, before_space) if isinstance(item, Tree) and tokens else item
        for item, tokens in zip(items, located(paragraph, items), strict=True)
    ]


def _spelt(tree: Tree, tokens: Sequence[tuple[Token, int]], before_space: set[int]) -> Tree:
    misc, multiwords, text = ["_"] * len(tree), [], ""
    for (start, end, form, _), offset in tokens:
        spacing = "_" if offset in before_space else NO_SPACE
        text += form + " " * (offset in before_space)
        if end - start > 1:
            multiwords.append((start + 1, end, form, spacing))
        else:
            misc[start] = spacing
    columns: dict[str, Any] = {"misc": misc, "multiwords": multiwords}
    return replace(tree, comments=(f"# text = {text.rstrip()}",), **columns)
