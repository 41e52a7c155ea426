"""SVG pictures, from plain lists. Words stay text in them, in a font of known width."""

import re
from collections.abc import Iterable, Sequence
from html import escape
from itertools import accumulate, pairwise
from unicodedata import east_asian_width

MOST_WORDS = 256
"""For more, each function returns None, and a notebook shows the text form."""

_CHARACTER, _GAP, _LEVEL = 8.5, 18, 26
_INK, _LINE, _FAINT = "#1c1c1c", "#0072b2", "#777777"
_NOT_IN_XML = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")


def arcs(
    forms: Sequence[str], heads: Sequence[int], relations: Sequence[str], tags: Sequence[str] | None
) -> str | None:
    """A dependency tree, with an arrow from each head to its dependent."""
    if len(forms) > MOST_WORDS:
        return None
    centres, width = _row(map(_widest, forms, relations, tags or forms))
    spans = {word: sorted((word, head - 1)) for word, head in enumerate(heads) if head}
    levels, above = {}, [0] * len(forms)
    for word, (left, right) in sorted(spans.items(), key=lambda item: item[1][1] - item[1][0]):
        levels[word] = 1 + max(above[left:right])
        above[left:right] = [levels[word]] * (right - left)
    base, parts = _LEVEL * (max(above) + 1) + 16, []
    for word, (x, head) in enumerate(zip(centres, heads, strict=True)):
        top = base - _LEVEL * levels.get(word, max(above) + 1)
        start = centres[head - 1] + (5 if head <= word else -5) if head else x
        path = f"M{start:g} {base if head else top}V{top}H{x:g}V{base}m-3 -6l3 6l3 -6"
        parts += [_line(path), _label((start + x) / 2, top - 4, relations[word])]
        parts += [_word(x, base + 18, forms[word])]
        parts += [_label(x, base + 34, tags[word], _FAINT)] if tags else []
    return _svg(width, base + (44 if tags else 28), parts)


def binary_tree(forms: Sequence[str], nodes: Sequence[tuple[int, int, str]]) -> str | None:
    """An unfolded tree, from the head, dependent and relation of each node, bottom-up."""
    if len(forms) > MOST_WORDS:
        return None
    leaves = {word: [word] for word in range(len(forms))}
    heights, widths = [0] * len(forms), list(map(_widest, forms))
    for head, dependent, relation in nodes:
        below = leaves.pop(dependent)
        leaves[head] = below + leaves[head] if dependent < head else leaves[head] + below
        heights[head] = 1 + max(heights[head], heights[dependent])
        widths[dependent] = max(widths[dependent], _widest(relation))
    (order,) = leaves.values()
    centres, width = _row(widths[word] for word in order)
    base = _LEVEL * max(heights) + 20
    tops = {word: (x, base) for word, x in zip(order, centres, strict=True)}
    parts = [_word(x, base + 18, forms[word]) for word, (x, _) in tops.items()]
    for head, dependent, relation in nodes:
        (x1, y1), (x2, y2) = tops[head], tops[dependent]
        x, y = (x1 + x2) / 2, min(y1, y2) - _LEVEL
        parts += [_line(f"M{x1:g} {y1}V{y + 16}H{x2:g}V{y2}"), _label(x, y + 12, relation)]
        tops[head] = x, y
    return _svg(width, base + 28, parts)


def alignment(
    source: Sequence[str], output: Sequence[str], origins: Sequence[int | None]
) -> str | None:
    """The source above the output, with a line for each word that is in both."""
    if len(source) > MOST_WORDS:
        return None
    (upper, upper_width), (lower, lower_width) = (_row(map(_widest, w)) for w in (source, output))
    kept = set(origins)
    parts = [_word(upper[n], 20, word, n in kept) for n, word in enumerate(source)]
    for x, word, origin in zip(lower, output, origins, strict=True):
        parts.append(_word(x, 110, word, origin is not None))
        parts += [] if origin is None else [_line(f"M{upper[origin]:g} 28L{x:g} 94")]
    return _svg(max(upper_width, lower_width), 122, parts)


def _widest(*texts: str) -> float:
    return _CHARACTER * max(sum(1 + (east_asian_width(c) in "WF") for c in text) for text in texts)


def _row(widths: Iterable[float]) -> tuple[list[float], float]:
    """The centre of each item, and the width of all."""
    edges = list(accumulate((width + _GAP for width in widths), initial=0.0))
    return [(left + right) / 2 for left, right in pairwise(edges)], edges[-1]


def _word(x: float, y: int, text: str, is_dark: bool = True) -> str:
    return _label(x, y, text, _INK if is_dark else _FAINT, 14)


def _label(x: float, y: int, text: str, colour: str = _LINE, size: int = 11) -> str:
    safe = escape(_NOT_IN_XML.sub("\ufffd", text))
    return f'<text x="{x:g}" y="{y}" font-size="{size}" fill="{colour}">{safe}</text>'


def _line(path: str) -> str:
    return f'<path d="{path}" fill="none" stroke="{_FAINT}"/>'


def _svg(width: float, height: int, parts: Sequence[str]) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:g}" height="{height}" '
        f'viewBox="0 0 {width:g} {height}" font-family="monospace" text-anchor="middle">'
        f'<rect width="100%" height="100%" fill="white"/>{"".join(parts)}</svg>'
    )
