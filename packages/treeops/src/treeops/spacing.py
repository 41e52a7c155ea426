"""From words back to natural text: which of them form one token, and where spaces stand."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple
from unicodedata import category

from treeops.tree import Tree

NO_SPACE = "SpaceAfter=No"

_CLITIC = re.compile(r"(?i:n['’]t)|['’]\w{1,2}")
_ELISION = re.compile(r"\w+['’]")
_CLOSING, _OPENING = set(".,;:!?%…。，、！？"), set("¿¡$£#")


class Token(NamedTuple):
    """One or more words of the output, from `start` up to `end`."""

    start: int
    end: int
    form: str
    space_after: bool = True


def tokens_of(tree: Tree) -> Iterator[tuple[str, bool]]:
    """The tree's own tokens, each with whether the column MISC has a space after it."""
    return ((token.form, token.space_after) for token in _own_tokens(tree))


def spaced_tokens(tree: Tree, words: Sequence[str], alignment: Sequence[int | None]) -> list[Token]:
    """The output's tokens. Words that were neighbours keep the spacing that they had."""
    joined, tokens = _joins(tree), list(_tokens(tree, words, alignment))
    leans = [_leaning(t.form, alignment[t.start], alignment[t.end - 1], joined) for t in tokens]
    is_unspaced = joined is not None and len(tree) > 3 and all(joined[1:-1])
    for number, token in enumerate(tokens[:-1]):
        before, after = alignment[token.end - 1], alignment[token.end]
        is_joined = is_unspaced or leans[number][1] or leans[number + 1][0]
        if joined is not None and before is not None and after == before + 1:
            is_joined = joined[after]
        tokens[number] = token._replace(space_after=not is_joined)
    return tokens


def _own_tokens(tree: Tree) -> Iterator[Token]:
    multiwords, word = {token.first - 1: token for token in tree.multiwords}, 0
    while word < len(tree):
        end, form, misc = word + 1, tree.forms[word], tree.misc[word] if tree.misc else ""
        if word in multiwords:
            _, end, form, misc = multiwords[word]
        yield Token(word, end, form, NO_SPACE not in misc)
        word = end


def _joins(tree: Tree) -> list[bool] | None:
    """Whether each word is joined to the one before it. None if the tree does not say."""
    tokens, text = list(_own_tokens(tree)), tree.text
    spaces = [token.space_after for token in tokens]
    if all(spaces):
        # Some treebanks keep their spacing only in the comment.
        forms = ["".join(token.form.split()) for token in tokens]
        if text is None or "".join(text.split()) != "".join(forms):
            return None
        before_space = set(accumulate(map(len, text.split())))
        spaces = [end in before_space for end in accumulate(map(len, forms))]
    joined = [False] * (len(tree) + 1)
    for token, space in zip(tokens, spaces, strict=True):
        joined[token.end] = not space and token.end < len(tree)
        # `do` and `n't` are joined, and `de` and `le` of `du` are not.
        parts = tree.forms[token.start : token.end]
        joined[token.start + 1 : token.end] = ["".join(parts) == token.form] * (len(parts) - 1)
    return joined


def _tokens(tree: Tree, words: Sequence[str], alignment: Sequence[int | None]) -> Iterator[Token]:
    """A multiword token stays one where its words still stand together, in their order."""
    multiwords: dict[int | None, Token] = {token.start: token for token in _own_tokens(tree)}
    start = 0
    while start < len(words):
        token, own = Token(start, start + 1, words[start]), multiwords.get(alignment[start])
        if own and [*alignment[start : start + own.end - own.start]] == [
            *range(own.start, own.end)
        ]:
            token = Token(start, start + own.end - own.start, own.form)
        yield token
        start = token.end


def _leaning(
    form: str, first: int | None, last: int | None, joined: Sequence[bool] | None
) -> tuple[bool, bool]:
    """Whether a token joins whatever stands to its left, and to its right."""
    kinds = set(map(category, form))
    closes = set(form) <= _CLOSING or kinds <= {"Pe", "Pf"} or bool(_CLITIC.fullmatch(form))
    opens = form in _OPENING or kinds <= {"Ps", "Pi"} or bool(_ELISION.fullmatch(form))
    if joined is None or first is None or last is None:
        return closes, opens
    # What leant before still does: French has a space before `?`, and `"` can go either way.
    is_mark = not (closes or opens) and all(kind.startswith("P") for kind in kinds)
    return joined[first] and (closes or is_mark), joined[last + 1] and (opens or is_mark)
