"""Mending what a change has broken in a sentence's spelling. What it has not touched stays."""

from collections.abc import Sequence

from treeops.contractions import respell_contractions
from treeops.output_words import OutputWord, output_words
from treeops.repair import articles, capitals, commas, stops
from treeops.spacing import spaced_tokens
from treeops.tree import Tree


def repairable_words(tree: Tree) -> list[OutputWord]:
    """The tree's words, with what `repair` needs to know of the sentence before its change."""
    words = output_words(tree)
    capitals.note(words)
    commas.note(words)
    return words


def repair(
    words: Sequence[OutputWord], source: Sequence[OutputWord], *, is_sentence: bool = True
) -> list[OutputWord]:
    """The words that stay, respelt in place. A phrase keeps its capitals as they are."""
    kept = stops.mended(commas.without_stranded(words), source, is_sentence)
    if is_sentence:
        capitals.lower_former_first(kept)
    _unmark_fused_words(kept, source)
    respell_contractions(kept)
    articles.choose(kept, source)
    if is_sentence:
        capitals.raise_first(kept, source)
    return kept


def _unmark_fused_words(words: Sequence[OutputWord], source: Sequence[OutputWord]) -> None:
    """Treebanks mark with `_` where a word is fused into its token. Alone, it has no such mark."""
    if any(word.token and "_" in word.form for word in words):
        for start, end, form, _ in spaced_tokens(words, source):
            token = words[start].token
            if end - start == 1 and token and "_" not in token.form:
                words[start].form = form.strip("_") or form
