"""Footnote marks, as in `It opened in 1902.[1] It has two tracks.`

A parser that has not met them starts a sentence with them. So no parser sees them, and they are
attached afterwards to what stands before them.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from step_datagen.parsers.spelling import located, spaceless, spelt
from treeops import Tree

_NUMBERS = r"\d{1,3}(?:\s?[-,;\u2013]\s?\d{1,3}){0,20}"
_PAGES = r"(?::\s?\d{1,4}(?:[-\u2013]\d{1,4})?(?!\d))?"
_NO_LINK = r"(?!\([^\d])"
# Other text in brackets may be part of a sentence, as in `[He] left.`
_SURE_MARK = rf"""
    \[ \s? (?: (?:\^|(?i:note|nb|fn|n|ref)\.?\s?)? {_NUMBERS} | [a-z] | [ivx]{{2,5}} | [*\u2020]+
             | [a-z ]{{1,30}} (?:\sneeded|\?) ) \s? \] {_NO_LINK}
"""
_ANY_MARK = rf"\[ [^\[\]]{{1,40}} \] {_NO_LINK} | [(\uff3b\u3010] {_NUMBERS} [)\uff3d\u3011]"
_SUPERSCRIPT = r"[\u00b9\u00b2\u00b3\u2070\u2074-\u2079]{1,3}"
_STOP = r"""
    [.!?\u2026\u3002\uff01\uff1f\u0964\u061f]
    ["')\]\u2018\u2019\u201c\u201d\u00ab\u00bb\u300d\u300f\uff09]{0,3}
"""
_MARKS = re.compile(
    rf"""
    {_STOP} (?P<after_stop>
        (?: {_ANY_MARK} | \s{_SURE_MARK} ) {_PAGES}
        (?: (?: {_ANY_MARK} | ,?\s?{_SURE_MARK} ) {_PAGES} ){{0,20}}
      | {_SUPERSCRIPT} (?: ,?{_SUPERSCRIPT} ){{0,20}} (?=\s|$)
    )
    | \. (?<=[a-z]{{2}}\.) (?P<bare>{_NUMBERS}) (?=\s[A-Z]|$)  # A superscript without its markup.
    | (?=\[) (?<=[^\s(\[]) (?P<after_word> (?:{_SURE_MARK}){{1,20}} )
    """,
    re.VERBOSE,
)
_LABEL = re.compile(_SURE_MARK, re.VERBOSE)
# In `vol.2` and `No.1` the number is no mark.
_BEFORE_A_NUMBER = re.compile(r"(?:[A-Z][a-z]{0,4}|vol|ver|no|nr|fig|pp|ch|sec|art|op|pt|vs)\.")
_WORD = re.compile(r"\w+|\S")


class Unmarked(NamedTuple):
    text: str
    """The paragraph without its marks."""
    marks: dict[int, str]
    """By their place in `text` without its spaces."""


def without_marks(paragraph: str) -> Unmarked:
    parts, marks, start, place = [], {}, 0, 0
    for match in _MARKS.finditer(paragraph):
        kind = match.lastgroup or ""
        if match.start(kind) > start and _is_footnote(match, kind):
            parts.append(paragraph[start : match.start(kind)].lstrip())
            start, place = match.end(), place + len(spaceless(parts[-1]))
            marks[place] = match[kind]
    if not marks:
        return Unmarked(paragraph, marks)
    return Unmarked(" ".join(filter(None, [*parts, paragraph[start:].lstrip()])), marks)


def _is_footnote(match: re.Match[str], kind: str) -> bool:
    text, start = match.string, match.start(kind)
    if kind == "bare":
        return not _BEFORE_A_NUMBER.fullmatch(text[max(0, start - 8) : start].split()[-1])
    # As in `It works. [3] shows why.`, or in a list of references that starts with `[1]`.
    following = text[match.end() : match.end() + 2].lstrip()[:1]
    return not (text[start].isspace() and (following.islower() or _LABEL.match(text)))


def with_marks(paragraph: str, unmarked: Unmarked, items: Sequence[Tree | str]) -> list[Tree | str]:
    """The sentences of `unmarked` as those of `paragraph`, with their spacing and text."""
    if not unmarked.marks:
        return spelt(paragraph, items)
    marked = []
    for item, tokens in zip(items, located(unmarked.text, items), strict=True):
        marks = {token.end: unmarked.marks[end] for token, end in tokens if end in unmarked.marks}
        marked.append(_inserted(item, marks) if isinstance(item, Tree) and marks else item)
    return spelt(paragraph, marked)


def _inserted(tree: Tree, marks: Mapping[int, str]) -> Tree:
    """The tree with marks after these words. A mark is a `dep` of the word, or of a stop's head."""
    blank = ("_",) * len(tree)
    tags = tree.upos or blank, tree.xpos or blank, tree.features or blank
    own = zip(tree.forms, tree.relations, tree.lemmas, *tags, strict=True)
    words: list[tuple[str, ...]] = []
    heads: list[tuple[int, int]] = []  # The number of a word before, and how far after it.
    numbers = defaultdict[int, int](int)
    for number, (word, head) in enumerate(zip(own, tree.heads, strict=True), 1):
        words.append(word)
        heads.append((head, 0))
        numbers[number] = len(words)
        anchor = head if head and not any(map(str.isalnum, word[0])) else number
        forms = _WORD.findall(marks.get(number, ""))
        first = next((n for n, form in enumerate(forms, 1) if form.isalnum()), 1)
        for n, form in enumerate(forms, 1):
            upos = "NUM" if form.isdigit() else "X" if form.isalnum() else "PUNCT"
            relation = "punct" if upos == "PUNCT" and n != first else "dep"
            words.append((form, relation, form, upos if tree.upos else "_", "_", "_"))
            heads.append((anchor, 0) if n == first else (number, first))
    names = "forms", "relations", "lemmas", "upos", "xpos", "features"
    columns: dict[str, Any] = dict(zip(names, zip(*words, strict=True), strict=True))
    return Tree(
        heads=[numbers[word] + offset for word, offset in heads],
        multiwords=[(numbers[t.first], numbers[t.last], t.form) for t in tree.multiwords],
        **columns,
    )
