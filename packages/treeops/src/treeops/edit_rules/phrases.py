"""Edits that add to a phrase, drop it, move it or label it."""

from functools import lru_cache
from itertools import groupby
from typing import Literal

from treeops.edit_rules.sentence import Sentence, Token

_CLAUSES = ("root", "ccomp", "advcl", "acl", "csubj", "parataxis")
_AT_THE_EDGE = ("punct", "mark", "cc")
_ADDED_WORDS = {
    "of": ("case", "ADP"),
    "by": ("case", "ADP"),
    "that": ("mark", "SCONJ"),
    "and": ("cc", "CCONJ"),
    "too": ("advmod", "ADV"),
    "it": ("dep", "PRON"),
}

Side = Literal["before", "after"]


def add_word(form: str, side: Side, sentence: Sentence, word: int) -> None:
    relation, upos = _ADDED_WORDS[form]
    _put(sentence, [Token(form, None, word, relation, upos=upos)], side, sentence.phrase(word))


def drop_phrase(sentence: Sentence, word: int) -> None:
    if sentence.head(word) is not None:
        sentence.remove(sentence.phrase(word))


def drop_dependents(sentence: Sentence, word: int) -> None:
    sentence.remove(token for token in sentence.phrase(word) if token.owner != word)


def move_to_edge(side: Side, sentence: Sentence, word: int) -> None:
    """Of the nearest clause. That clause's conjunction and punctuation stay outside."""
    for clause in sentence.ancestors(word):
        if sentence.relation(clause) in _CLAUSES or sentence.tags[clause] == "VERB":
            owners = sentence.subtree(clause) - sentence.subtree(word)
            owners -= set(sentence.dependents(clause, *_AT_THE_EDGE))
            _move(sentence, word, side, [t for t in sentence.tokens if t.owner in owners])
            return


def move_to_head(side: Side, sentence: Sentence, word: int) -> None:
    """Next to the head word, which keeps its auxiliaries."""
    if (head := sentence.head(word)) is not None:
        owners = {head, *sentence.dependents(head, "aux")} - {word}
        _move(sentence, word, side, [token for token in sentence.tokens if token.owner in owners])


def label_phrase(template: str, sentence: Sentence, word: int) -> None:
    """In the `template`, `...` is the phrase. `{tag}`, `{TAG}` and `{label}` describe the word."""
    # A part that stands apart is left out, so that brackets never cross.
    runs = _runs(sentence, set(sentence.phrase(word)))
    _surround(template, sentence, word, next(run for run in runs if sentence.words[word] in run))


def label_runs(template: str, sentence: Sentence, words: list[int]) -> None:
    """`label_phrase` for each run of these words, without dependents. Its highest gives labels."""
    for run in _runs(sentence, {sentence.words[word] for word in words}):
        top = min(run, key=lambda token: len(sentence.ancestors(token.owner)))
        _surround(template, sentence, top.owner, run)


def _runs(sentence: Sentence, tokens: set[Token]) -> list[list[Token]]:
    """Those of the tokens that are neighbours in the output."""
    return [list(run) for is_in, run in groupby(sentence.tokens, tokens.__contains__) if is_in]


def _surround(template: str, sentence: Sentence, word: int, tokens: list[Token]) -> None:
    before, after = _filled(template, sentence.tags[word], sentence.tree.relations[word])
    sentence.put_before(tokens[0], [Token(form, None, word) for form in before])
    sentence.put_after(tokens[-1], [Token(form, None, word) for form in after])


@lru_cache(maxsize=4096)
def _filled(template: str, tag: str, relation: str) -> tuple[list[str], list[str]]:
    """The words before the phrase, and those after it."""
    label = relation.partition(":")[0]
    before, after = template.format(tag=tag.lower(), TAG=tag, label=label).split("...")
    return before.split(), after.split()


def _move(sentence: Sentence, word: int, side: Side, beside: list[Token]) -> None:
    if beside:
        sentence.remove(phrase := sentence.phrase(word))
        _put(sentence, phrase, side, beside)


def _put(sentence: Sentence, tokens: list[Token], side: Side, beside: list[Token]) -> None:
    if side == "before":
        sentence.put_before(beside[0], tokens)
    else:
        sentence.put_after(beside[-1], tokens)
