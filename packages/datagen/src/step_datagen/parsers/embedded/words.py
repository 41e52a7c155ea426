"""The words that the network is to read, with what it takes to spell them as they were written."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain, pairwise, repeat
from operator import itemgetter

import numpy as np

from step_datagen.forest.annotations import NO_SPACE, Multiwords
from step_datagen.forest.ragged import Array
from step_datagen.parsers.embedded.learnt_tokenizer import LearntTokenizer
from step_datagen.parsers.embedded.model import Spelling
from step_datagen.parsers.embedded.tokenizer import split_run
from step_datagen.parsers.spelling import spaces_after
from treeops import Tree, rewrite


@dataclass
class Words:
    spellings: list[Spelling] = field(default_factory=list)
    bounds: list[int] = field(default_factory=lambda: [0])
    """The position of each paragraph's first word, then the number of words."""
    multiwords: list[tuple[int, int, str]] = field(default_factory=list)
    """Where each token of several words starts and ends, and its form."""

    @classmethod
    def of_paragraphs(cls, paragraphs: Iterable[str], learnt: LearntTokenizer | None) -> "Words":
        words = cls()
        spell = cache(partial(spellings, split=learnt.split_run) if learnt else spellings)
        for paragraph in paragraphs:
            tokens = chain.from_iterable(map(spell, paragraph.split()))
            if learnt:
                words._add_expanded(list(tokens), learnt)
            else:
                words.spellings += tokens
            words.bounds.append(len(words.spellings))
        return words

    @classmethod
    def of_sentences(cls, sentences: Iterable[Sequence[str]]) -> "Words":
        """Each sentence is a paragraph. The network reads spacing, so it gets the usual one."""
        words = cls()
        for forms in sentences:
            words.spellings += zip(forms, _usual_spacing(forms), strict=True)
            words.bounds.append(len(words.spellings))
        return words

    def inside_multiwords(self) -> list[int]:
        return [word for start, end, _ in self.multiwords for word in range(start + 1, end)]

    def no_space_after(self) -> Array:
        """For the column MISC. The words of a multiword token leave it to the token."""
        joined = ~np.fromiter(map(itemgetter(1), self.spellings), bool, len(self.spellings))
        for start, end, _ in self.multiwords:
            joined[start:end] = False
        return joined

    def texts(self, sentence_bounds: Sequence[int]) -> list[str]:
        parts = [form + " " if space else form for form, space in self.spellings]
        for start, end, form in self.multiwords:
            parts[start:end] = form, *repeat("", end - start - 1)
            parts[start] += " " * self.spellings[end - 1][1]
        return ["".join(parts[start:end]).rstrip() for start, end in pairwise(sentence_bounds)]

    def multiwords_by_sentence(self, sentence_bounds: Sequence[int]) -> list[Multiwords]:
        found: list[Multiwords] = [()] * (len(sentence_bounds) - 1)
        for start, end, form in self.multiwords:
            sentence = bisect_right(sentence_bounds, start) - 1
            first, misc = sentence_bounds[sentence], "_" if self.spellings[end - 1][1] else NO_SPACE
            if end <= sentence_bounds[sentence + 1]:
                found[sentence] = *found[sentence], (start - first + 1, end - first, form, misc)
        return found

    def _add_expanded(self, tokens: Sequence[Spelling], learnt: LearntTokenizer) -> None:
        expanded = learnt.expand([form for form, _ in tokens])
        for (form, space), (*inner, last) in zip(tokens, expanded, strict=True):
            if inner:
                start = len(self.spellings)
                self.multiwords.append((start, start + len(inner) + 1, form))
                self.spellings += zip(inner, repeat(False))
            self.spellings.append((last, space))


def spellings(run: str, split: Callable[[str], list[str]] = split_run) -> list[Spelling]:
    """The words of a text without spaces, which a space is taken to follow."""
    *inner, last = split(run)
    return [*zip(inner, repeat(False)), (last, True)]


def _usual_spacing(forms: Sequence[str]) -> list[bool]:
    """Whether a space follows each word when treeops spells a sentence whose spacing is unknown."""
    text = rewrite(Tree(forms, range(len(forms)), ["dep"] * len(forms))).text
    return spaces_after(forms, text)
