"""The stored model, and the way from words to their sentences, trees, lemmas and tags."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, count, pairwise, starmap
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import msgspec
import numpy as np
from threadpoolctl import ThreadpoolController

from step_datagen.errors import StepError
from step_datagen.parsers.embedded.decoding import best_heads, sentence_bounds
from step_datagen.parsers.embedded.features import FEATURES, PARAGRAPH_EDGE, Features
from step_datagen.parsers.embedded.learnt_tokenizer import LearntTokenizer
from step_datagen.parsers.embedded.lemmatizer import Edit, Lemmatizer
from step_datagen.parsers.embedded.morphology import Clue, Morphology, Table, Tables, clues_of
from step_datagen.parsers.embedded.network import Indices, Network, States
from step_datagen.storage.stored_json import read_versioned
from treeops import Tree, auxiliary_lemmas

FORMAT_VERSION = 1
LEXICON_FILE = "lexicon.json"
MORPHOLOGY_FILE = "morphology.json"
WEIGHTS_FILE = "weights.npz"

_EDGE_ROWS, _USUAL_WORDS = (PARAGRAPH_EDGE,) * FEATURES, 1000
_OUT_OF_REACH = 1e4
_SHORT_AUXILIARIES = {apostrophe + letter for apostrophe in "'’" for letter in "sSdD"}

Spelling = tuple[str, bool]
"""A word's form, and whether a space follows it."""


class Lexicon(msgspec.Struct, frozen=True):
    version: int
    relations: list[str]
    tags: list[str]
    pieces: list[str]
    lemma_edits: dict[str, dict[str, Edit]]
    lemma_exceptions: dict[str, dict[str, str]]
    lemmas: list[str] | None = None
    """The known lemmas. Without them, the pieces stand in."""
    tokenizer: LearntTokenizer | None = None
    """None is the rules for English."""


class Analysis(NamedTuple):
    """All but `sentence_bounds` and `tags` have one item for each word. A root heads itself."""

    sentence_bounds: list[int]
    heads: Indices
    relations: list[str]
    lemmas: list[str]
    tags: list[tuple[str, str, str]]
    """The distinct combinations of UPOS, XPOS and features."""
    tag_numbers: Indices


class ParserModel:
    def __init__(self, folder: Path) -> None:
        self.lexicon = lexicon = read_versioned(folder / LEXICON_FILE, Lexicon, FORMAT_VERSION)
        self._features = Features(lexicon.pieces)
        self._lemmatizer = Lemmatizer(
            lexicon.lemma_edits,
            lexicon.lemma_exceptions,
            frozenset(lexicon.lemmas or lexicon.pieces),
        )
        try:
            with np.load(folder / WEIGHTS_FILE, allow_pickle=False) as stored:
                weights = dict(stored)
        except (ValueError, EOFError, BadZipFile) as error:
            raise StepError(f"{folder / WEIGHTS_FILE} is damaged ({error}). Restore it.") from None
        if len(weights.get("table", ())) != self._features.table_size:
            raise StepError(f"{folder}: the weights and the lexicon are of different parsers")
        self._network = Network(weights, self._usual_rows())
        self._threads = ThreadpoolController()
        self._morphology = Morphology(_read_tables(folder / MORPHOLOGY_FILE))

    def analyse(
        self,
        words: Sequence[Spelling],
        paragraph_bounds: Sequence[int],
        no_starts: Sequence[int] = (),
    ) -> Analysis:
        """`paragraph_bounds` holds the index of each paragraph's first word, then `len(words)`.

        A word of `no_starts` starts a sentence only where one is too long.
        Nothing is kept from call to call, so memory is flat and earlier calls have no effect.
        """
        # Line 0 of the vectors is the paragraph edge.
        numbers: dict[Spelling, int] = defaultdict(count(1).__next__)
        numbered = np.fromiter(map(numbers.__getitem__, words), np.intp, len(words))
        distinct = list(numbers)
        rows = chain(_EDGE_ROWS, chain.from_iterable(starmap(self._features.rows, distinct)))
        with self._threads.limit(limits=1, user_api="blas"):
            vectors = self._network.embed(np.fromiter(rows, np.intp).reshape(-1, FEATURES))
            states = self._network.encode(vectors, numbered, paragraph_bounds)
            start_scores = self._network.sentence_start_scores(states)
            start_scores[np.array(no_starts, np.intp)] -= _OUT_OF_REACH
            bounds = sentence_bounds(start_scores, paragraph_bounds)
            heads, relation_numbers, tag_numbers = self._decode(states, bounds)
        relations, tags = (np.array(n, object) for n in (self.lexicon.relations, self.lexicon.tags))
        # One lemma for each distinct pair of a spelling and a tag.
        pairs, pair_of = np.unique(numbered * len(tags) + tag_numbers, return_inverse=True)
        forms = [distinct[number - 1][0] for number in (pairs // len(tags)).tolist()]
        lemmas = np.array([*map(self._lemmatizer.lemma, forms, tags[pairs % len(tags)])], object)
        clues = clues_of(
            Clue([form for form, _ in distinct], numbered - 1),
            Clue(self.lexicon.tags, tag_numbers),
            Clue(self.lexicon.relations, relation_numbers),
            heads,
        )
        analysis = Analysis(
            bounds,
            heads,
            relations[relation_numbers].tolist(),
            lemmas[pair_of].tolist(),
            *self._with_features(tag_numbers, self._morphology.predict(clues)),
        )
        short_forms = [numbers[word] for word in distinct if word[0] in _SHORT_AUXILIARIES]
        _correct_short_auxiliaries(analysis, words, np.flatnonzero(np.isin(numbered, short_forms)))
        return analysis

    def _with_features(
        self, tags: Indices, features: Indices
    ) -> tuple[list[tuple[str, str, str]], Indices]:
        names = self._morphology.features
        pairs, pair_of = np.unique(tags * len(names) + features, return_inverse=True)
        distinct = []
        for tag, number in (divmod(pair, len(names)) for pair in pairs.tolist()):
            upos, _, xpos = self.lexicon.tags[tag].partition(" ")
            distinct.append((upos, xpos, names[number]))
        return distinct, pair_of

    def _usual_rows(self) -> Indices:
        words = self.lexicon.pieces[:: 1 + len(self.lexicon.pieces) // _USUAL_WORDS]
        spellings = [(form, True) for word in [*words, *".,?(1"] for form in (word, word.title())]
        return np.array([_EDGE_ROWS, *(self._features.rows(*word) for word in spellings)])

    def _decode(self, states: States, bounds: Sequence[int]) -> Indices:
        """Each word's head, relation and tag. Sentences of one length are decoded together."""
        starts_by_length = defaultdict(list)
        for start, end in pairwise(bounds):
            starts_by_length[end - start].append(start)
        root = self.lexicon.relations.index("root")
        decoded = np.empty((3, len(states)), np.intp)
        for length, starts in starts_by_length.items():
            places = np.arange(length)
            positions = np.array(starts)[:, None] + places
            sentences = states[positions]
            heads = best_heads(self._network.arc_scores(sentences))
            relations = self._network.relation_scores(sentences, heads)
            relations[..., root] = np.where(heads == places, np.inf, -np.inf)
            tags = self._network.tag_scores(sentences)
            decoded[:, positions] = positions[:, :1] + heads, relations.argmax(2), tags.argmax(2)
        return decoded


def _correct_short_auxiliaries(
    analysis: Analysis, words: Sequence[Spelling], positions: Indices
) -> None:
    """No tag tells "she's gone" from "she's here", so the tree gives these words their lemmas."""
    verbs = [p for p in positions if analysis.tags[analysis.tag_numbers[p]][0] in ("AUX", "VERB")]
    for sentence in {bisect_right(analysis.sentence_bounds, verb) - 1 for verb in verbs}:
        start, end = analysis.sentence_bounds[sentence : sentence + 2]
        heads = enumerate(analysis.heads[start:end].tolist(), start)
        tags = [analysis.tags[number] for number in analysis.tag_numbers[start:end].tolist()]
        upos, xpos, features = zip(*tags, strict=True)
        tree = Tree(
            [form for form, _ in words[start:end]],
            [0 if head == word else head - start + 1 for word, head in heads],
            analysis.relations[start:end],
            analysis.lemmas[start:end],
            upos=upos,
            xpos=xpos,
            features=features,
        )
        for word, lemma in auxiliary_lemmas(tree).items():
            analysis.lemmas[start + word] = lemma


def _read_tables(path: Path) -> list[Table]:
    """Version 1 first had no such file. A parser without it gives no features."""
    return read_versioned(path, Tables, FORMAT_VERSION).tables if path.exists() else []
