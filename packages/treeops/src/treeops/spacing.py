"""From words back to natural text: which of them form one token, and where spaces stand."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from unicodedata import category

from treeops.contractions import ELISION, can_elide, full_form
from treeops.output_words import OutputWord
from treeops.tree import Token

_CLITIC = re.compile(r"(?i:n['’]t)|['’]\w{1,2}")
# These look like the half of a contraction, and are words of their own: `'em`, `'90`, `goin'`.
_WORD_WITH_APOSTROPHE = re.compile(r"['’](?:e[mr]|im|n|\d\d)|(?:\w+in|\w{2,}s|ol|an)['’]", re.I)
_CLOSING, _OPENING = set(".,;:!?%‰…。，、！？،؛؟"), set("¿¡#")
# Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese.
_UNSPACED_SCRIPT = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u312f\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f"
    "\U00020000-\U0003ffff]"
)
_WIDE_MARK = re.compile("[\u3001-\u3003\u3008-\u301f\uff01-\uff0f\uff1a-\uff1f]")
# What Hebrew and Arabic write as the start of the next word.
_PROCLITIC = re.compile("[\u05d0-\u05ea\u0621-\u064a]|כש|ال")


def spaced_tokens(words: Sequence[OutputWord], source: Sequence[OutputWord]) -> list[Token]:
    """The output's tokens. Words that were neighbours keep the spacing that they had."""
    tokens, script = list(_tokens(words)), _Script(source)
    for number, token in enumerate(tokens[:-1]):
        before, after = words[token.end - 1], words[token.end]
        if after.still_follows(before) and after.joined_left is not None:
            is_joined = after.joined_left or _is_proclitic(before)
        else:
            is_joined = _leans_on(before, after) or script.joins(before.form, after.form)
        if is_joined:
            tokens[number] = token._replace(space_after=False)
    return tokens


def text_of(tokens: Sequence[Token]) -> str:
    return "".join(token.form + " " * token.space_after for token in tokens)[:-1]


def leaning(word: OutputWord) -> tuple[bool, bool]:
    """Whether a word joins whatever stands to its left, and to its right."""
    form, left, right = word.form, word.joined_left, word.joined_right
    if word.usual_leaning:
        return word.usual_leaning
    if left is None and form in ("'", "’") and word.relation == "case":
        return True, False
    if form.isalnum():
        return False, _is_proclitic(word)
    if form == '"' and word.id is not None and left == right:
        is_joined = left is not False
        return is_joined and word.closes_quote, is_joined and not word.closes_quote
    kinds = set(map(category, form))
    closes = set(form) <= _CLOSING or kinds <= {"Pe", "Pf"} or bool(_CLITIC.fullmatch(form))
    opens = form in _OPENING or kinds <= {"Ps", "Pi", "Sc"} or bool(ELISION.fullmatch(form))
    if left is None or right is None:
        is_whole = bool(_WORD_WITH_APOSTROPHE.fullmatch(form))
        return closes and not is_whole, (opens and not is_whole) or _is_proclitic(word)
    # What leant before still does: French has a space before `?`, and `"` can go either way.
    is_mark = not (closes or opens) and all(kind.startswith("P") for kind in kinds)
    return left and (closes or is_mark), (right and (opens or is_mark)) or _is_proclitic(word)


def _leans_on(before: OutputWord, after: OutputWord) -> bool:
    to_right, to_left = leaning(before)[1], leaning(after)[0]
    if not after.still_follows(before):
        to_left &= after.id is None or not full_form(after, before)
        to_right &= not ELISION.fullmatch(before.form) or can_elide(after)
    return to_right or to_left


def _is_proclitic(word: OutputWord) -> bool:
    if word.token is None or word.place_in_token == len(word.token.parts) - 1:
        return False
    return word.precedes_head and bool(_PROCLITIC.fullmatch(word.form.strip("_")))


class _Script:
    """Whether new neighbours stand without a space, as they do in Chinese. The source shows it."""

    def __init__(self, source: Sequence[OutputWord]) -> None:
        letters = [word.form for word in source if word.form[0].isalnum()]
        unspaced = sum(1 for form in letters if _UNSPACED_SCRIPT.search(form))
        self._is_unspaced = 2 * unspaced >= len(letters) > 0
        self._votes = Counter[int]()
        for before, after in pairwise(source if unspaced else ()):
            if after.joined_left is not None and before.form[0].isalnum() & after.form[0].isalnum():
                self._votes[self._sides(before.form, after.form)] += 1 if after.joined_left else -1

    def joins(self, before: str, after: str) -> bool:
        sides = self._sides(before, after)
        if _WIDE_MARK.match(before[-1]) or _WIDE_MARK.match(after):
            sides = 2
        if not sides:
            return False
        votes = self._votes[sides] or self._votes[3 - sides]
        return votes > 0 if votes else self._is_unspaced

    @staticmethod
    def _sides(before: str, after: str) -> int:
        """How many of the two letters that meet are of a script without spaces."""
        return len(_UNSPACED_SCRIPT.findall(before[-1] + after[0]))


def _tokens(words: Sequence[OutputWord]) -> Iterator[Token]:
    """The words of a multiword token stay one token where they still stand together."""
    start = 0
    while start < len(words):
        token, end = words[start].token, start + 1
        while token and end < len(words) and words[end].token is token:
            if not words[end].still_follows(words[end - 1]):
                break
            end += 1
        if end - start > 1 and (form := _spelling(words[start:end])):
            yield Token(start, end, form)
        else:
            yield from (Token(n, n + 1, words[n].form) for n in range(start, end))
        start = end


def _spelling(run: Sequence[OutputWord]) -> str | None:
    """What is left of the run's token without the words that have gone, if that can be told."""
    token, first = run[0].token, run[0].place_in_token
    assert token is not None
    before, after = "".join(token.parts[:first]), "".join(token.parts[first + len(run) :])
    before, after = before.replace("_", ""), after.replace("_", "")
    if not (token.form.startswith(before) and token.form.endswith(after)):
        return None
    form = token.form[len(before) : len(token.form) - len(after)]
    if first and form == "".join(word.form for word in run[1:]):
        return None  # Its first word was not written, like the Hebrew article after a preposition.
    return form
