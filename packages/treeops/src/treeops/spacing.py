"""From words back to natural text: which of them form one token, and where spaces stand."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple
from unicodedata import category

from treeops.tree import Tree

NO_SPACE = "SpaceAfter=No"

_CLITIC = re.compile(r"(?i:n['’]t)|['’]\w{1,2}")
_ELISION = re.compile(r"\w+['’]")
_VOWEL = re.compile("[aeiouyhàâéèêîôû]", re.IGNORECASE)
# By form and lemma.
_FULL_FORMS: dict[tuple[str, str | None], str] = {
    ("'m", None): "am",
    ("'re", None): "are",
    ("'ve", None): "have",
    ("'ll", None): "will",
    ("'d", None): "would",
    ("'d", "have"): "had",
    ("'s", "be"): "is",
    ("'s", "have"): "has",
    ("'s", "we"): "us",
}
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


def spaced_tokens(
    tree: Tree, words: Sequence[str], alignment: Sequence[int | None], respell: bool = False
) -> list[Token]:
    """The output's tokens. Words that were neighbours keep the spacing that they had.

    With `respell`, half a contraction that has lost its other half is written in full.
    """
    joined, tokens = _joins(tree), list(_tokens(tree, words, alignment))
    quotes = [word for word, form in enumerate(tree.forms) if form == '"']
    closing = set(quotes[1::2])
    leans = [_leaning(t, alignment, joined, closing) for t in tokens]
    is_unspaced = joined is not None and len(tree) > 3 and all(joined[1:-1])
    for number, (token, following) in enumerate(pairwise(tokens.copy())):
        before, after = alignment[token.end - 1], alignment[token.end]
        form, to_right, to_left = tokens[number].form, leans[number][1], leans[number + 1][0]
        were_neighbours = before is not None and after == before + 1
        if (
            to_left
            and after is not None
            and not were_neighbours
            and (full := _unshortened(tree, after))
        ):
            to_left = False
            tokens[number + 1] = following._replace(form=full if respell else following.form)
        if before is not None and to_right and not were_neighbours and _ELISION.fullmatch(form):
            to_right = bool(_VOWEL.match(following.form))
            if respell and not to_right and tree.lemmas[before][:-1] == form[:-1].lower():
                form = form[:-1] + tree.lemmas[before][-1]
        is_joined = is_unspaced or to_right or to_left
        if joined is not None and after is not None and were_neighbours:
            is_joined = joined[after]
        tokens[number] = token._replace(form=form, space_after=not is_joined)
    return tokens


def _unshortened(tree: Tree, word: int) -> str | None:
    """The full form of an English verb or pronoun such as `'s`. A possessive has none."""
    form = tree.forms[word].lower().replace("’", "'")
    return _FULL_FORMS.get((form, tree.lemmas[word])) or _FULL_FORMS.get((form, None))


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
    token: Token, alignment: Sequence[int | None], joined: Sequence[bool] | None, closing: set[int]
) -> tuple[bool, bool]:
    """Whether a token joins whatever stands to its left, and to its right.

    `closing` are the straight quotes that are the second of a pair.
    """
    form, first, last = token.form, alignment[token.start], alignment[token.end - 1]
    if form == '"' and first is not None and (joined is None or joined[first] == joined[first + 1]):
        is_joined = joined is None or joined[first]
        return is_joined and first in closing, is_joined and first not in closing
    kinds = set(map(category, form))
    closes = set(form) <= _CLOSING or kinds <= {"Pe", "Pf"} or bool(_CLITIC.fullmatch(form))
    opens = form in _OPENING or kinds <= {"Ps", "Pi"} or bool(_ELISION.fullmatch(form))
    if joined is None or first is None or last is None:
        return closes, opens
    # What leant before still does: French has a space before `?`, and `"` can go either way.
    is_mark = not (closes or opens) and all(kind.startswith("P") for kind in kinds)
    return joined[first] and (closes or is_mark), joined[last + 1] and (opens or is_mark)
