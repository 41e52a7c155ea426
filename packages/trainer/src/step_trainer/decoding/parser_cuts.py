"""Where the embedded parser would cut a passage: into sentences, and into bare clauses."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import step_datagen
from treeops import Tree

# In text without stops, the parser takes most sentences for clauses of the one before.
_CLAUSE_RELATIONS = {"parataxis", "conj", "ccomp", "acl", "advcl"}
_SUBJECTS = {"nsubj", "expl"}
_CONNECTIVES = {"mark", "cc"}


class ParserCuts(NamedTuple):
    """Offsets in a passage."""

    sentences: set[int]
    clauses: set[int]
    """The starts of clauses that have a subject, and no word or sign that joins them on."""


def parser_cuts(passages: Sequence[str]) -> Iterator[ParserCuts]:
    if not passages:
        return
    # The parser would end a sentence at each line break.
    unwrapped = [re.sub(r"\s", " ", passage) for passage in passages]
    parsed = step_datagen.parse_texts(unwrapped, offsets=True)
    for passage, sentences in zip(unwrapped, parsed, strict=True):
        clauses: set[int] = set()
        for start, end, tree in sentences:
            offsets = _word_offsets(passage, start, end, tree)
            clauses.update(offsets[word] for word in _bare_clause_starts(tree) if word in offsets)
        yield ParserCuts({sentence.start for sentence in sentences}, clauses)


def _bare_clause_starts(tree: Tree) -> Iterator[int]:
    """The first word of each, counted from 0."""
    relations = [relation.partition(":")[0] for relation in tree.relations]
    dependents: defaultdict[int, list[int]] = defaultdict(list)
    for word, head in enumerate(tree.heads):
        dependents[head - 1].append(word)
    for word, relation in enumerate(relations):
        below = {relations[dependent] for dependent in dependents[word]}
        if relation not in _CLAUSE_RELATIONS or not below & _SUBJECTS or below & _CONNECTIVES:
            continue
        first = word
        while dependents[first] and dependents[first][0] < first:
            first = dependents[first][0]
        starts_with_wh_word = tree.xpos is not None and tree.xpos[first].startswith("W")
        if first > 0 and tree.forms[first - 1].isalnum() and not starts_with_wh_word:
            yield first


def _word_offsets(passage: str, start: int, end: int, tree: Tree) -> dict[int, int]:
    """Where each word starts. One that the parser's cleaning has changed is left out."""
    offsets = {}
    for word, form in enumerate(tree.forms):
        if (found := passage.find(form, start, end)) >= 0:
            offsets[word] = found
            start = found + len(form)
    return offsets
