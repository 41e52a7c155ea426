"""Scores a parser from raw text, with the metrics of the CoNLL 2018 shared task."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from step_datagen.console.progress import with_progress
from step_datagen.parsers import Parser, portions
from step_datagen.parsers.treebank import Sentence
from treeops import Tree

_LONGEST_PARAGRAPH = 100_000
_CHARACTERS_A_CALL = 512_000
_ANCHOR = 8  # So many equal characters in a row show that two texts are in step again.


class Scores(NamedTuple):
    """F1 in percent. As in CoNLL 2018, `las` ignores subtypes."""

    las: float
    las_with_subtypes: float
    uas: float
    lemmas: float
    sentences: float
    words: float
    upos: float | None
    """This and the two after it are None if the gold trees lack the column."""
    xpos: float | None
    features: float | None


class Report(NamedTuple):
    scores: Scores
    words_per_second: float
    dropped: dict[str, int]


def score_parser(parser: Parser, gold: Sequence[Sentence]) -> Report:
    """Parse the treebank's raw text. The speed counts gold words, so that parsers compare."""
    calls = [texts for _, texts in portions(enumerate(paragraphs(gold)), _CHARACTERS_A_CALL)]
    started = time.perf_counter()
    items = [i for c in with_progress(calls, "parse", "part", len(calls)) for i in parser.parse(c)]
    seconds = time.perf_counter() - started
    return Report(
        score([item for item in items if isinstance(item, Tree)], gold),
        sum(len(sentence.tree) for sentence in gold) / seconds,
        dict(Counter(item for item in items if isinstance(item, str))),
    )


def paragraphs(gold: Iterable[Sentence]) -> Iterator[str]:
    """The raw text, broken only where the treebank marks a paragraph or one grows too long."""
    text = ""
    for sentence in gold:
        full = len(text) + len(sentence.text) > _LONGEST_PARAGRAPH
        if text and (sentence.starts_paragraph or full):
            yield text.rstrip()
            text = ""
        text += sentence.text
    yield text.rstrip()


def score(trees: Sequence[Tree], gold_sentences: Sequence[Sentence]) -> Scores:
    """A word can be right only if it covers the same characters as a gold word."""
    system, gold = _Words(trees), _Words([sentence.tree for sentence in gold_sentences])
    gold_lemmas = [columns[2] for sentence in gold_sentences for columns in sentence.columns]
    to_gold = _match_characters(system.text, gold.text)

    def moved(span: tuple[int, int]) -> tuple[int | None, int | None]:
        return to_gold.get(span[0]), to_gold.get(span[1])

    gold_word_at: dict[object, int] = {span: word for word, span in enumerate(gold.spans)}
    pairs = {
        word: gold_word_at[moved(span)]
        for word, span in enumerate(system.spans)
        if moved(span) in gold_word_at
    }
    head_pairs = pairs | {_Words.ROOT: _Words.ROOT}
    attached = [
        (system.relations[word], gold.relations[twin])
        for word, twin in pairs.items()
        if head_pairs.get(system.heads[word]) == gold.heads[twin]
    ]

    def f1(right: int) -> float:
        return 200 * right / (len(system.spans) + len(gold.spans))

    def f1_of(column: str) -> float | None:
        if not any(getattr(sentence.tree, column) for sentence in gold_sentences):
            return None
        ours, theirs = _tags(trees, column), _tags((s.tree for s in gold_sentences), column)
        return f1(sum(ours[word] == theirs[twin] for word, twin in pairs.items()))

    sentences = len(set(map(moved, system.sentences)).intersection(gold.sentences))
    return Scores(
        las=f1(sum(ours.split(":")[0] == theirs.split(":")[0] for ours, theirs in attached)),
        las_with_subtypes=f1(sum(ours == theirs for ours, theirs in attached)),
        uas=f1(len(attached)),
        lemmas=f1(sum(gold_lemmas[t] in ("_", system.lemmas[w]) for w, t in pairs.items())),
        sentences=200 * sentences / (len(system.sentences) + len(gold.sentences)),
        words=f1(len(pairs)),
        upos=f1_of("upos"),
        xpos=f1_of("xpos"),
        features=f1_of("features"),
    )


def _tags(trees: Iterable[Tree], column: str) -> list[set[str]]:
    """Each word's cell as a set, since the order of features means nothing."""
    cells = (cell for tree in trees for cell in getattr(tree, column) or "_" * len(tree))
    return [set(cell.split("|")) for cell in cells]


class _Words:
    """Trees as one run of words. A span is a first and a last character of the spaceless text."""

    ROOT = -1

    def __init__(self, trees: Sequence[Tree]) -> None:
        forms = ["".join(form.lower().split()) for tree in trees for form in tree.forms]
        offsets = [0, *accumulate(map(len, forms))]
        firsts = [0, *accumulate(map(len, trees))]
        self.text = "".join(forms)
        self.spans = [(start, end - 1) for start, end in pairwise(offsets)]
        self.sentences = [(offsets[first], offsets[end] - 1) for first, end in pairwise(firsts)]
        self.relations = [relation for tree in trees for relation in tree.relations]
        self.lemmas = [lemma for tree in trees for lemma in tree.lemmas]
        self.heads = [
            first + head - 1 if head else self.ROOT
            for tree, first in zip(trees, firsts, strict=False)
            for head in tree.heads
        ]


def _match_characters(system: str, gold: str) -> dict[int, int]:
    """The place in `gold` of each character of `system` that has one.

    The texts differ only where a sentence was dropped, or where one side spells out a
    contraction (`du` as `de le`) and the other does not.
    """
    places = {}
    here = there = 0
    while here < len(system) and there < len(gold):
        if system[here] == gold[there]:
            places[here] = there
            here, there = here + 1, there + 1
        else:
            here, there = _next_anchor(system, here, gold, there)
            # A dropped sentence may begin with the same letters as the one after it.
            back = 1
            while back <= min(here, there) and system[here - back] == gold[there - back]:
                places[here - back] = there - back
                back += 1
    return places


def _next_anchor(system: str, here: int, gold: str, there: int) -> tuple[int, int]:
    """The nearest places, from `here` and `there` on, at which the texts agree again."""
    seen_here: dict[str, int] = {}
    seen_there: dict[str, int] = {}
    for step in range(max(len(system) - here, len(gold) - there)):
        ours = system[here + step : here + step + _ANCHOR]
        theirs = gold[there + step : there + step + _ANCHOR]
        seen_here.setdefault(ours, here + step)
        seen_there.setdefault(theirs, there + step)
        for anchor in (ours, theirs):
            if anchor in seen_here and anchor in seen_there:
                return seen_here[anchor], seen_there[anchor]
    return len(system), len(gold)
