"""What is counted and not trained: the word pieces, the labels and the lemma tables."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from os.path import commonprefix
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download

from step_datagen.errors import StepError
from step_datagen.parsers.embedded.features import FIRST_PIECE, Features, typewritten
from step_datagen.parsers.embedded.lemmatizer import LONGEST_ENDING, Edit, Lemmatizer
from step_datagen.parsers.embedded.model import FORMAT_VERSION, Lexicon
from step_datagen.parsers.training.tokenizer import learn_tokenizer
from step_datagen.parsers.treebank import Sentence, is_plain_word, tag_of
from step_datagen.settings import TrainParserSettings

_OWN_PIECE_FROM, _SHARED_BY = 5, 4


def relation_of(columns: Sequence[str]) -> str:
    return "root" if columns[6] == "0" else "dep" if columns[7] == "root" else columns[7]


def build_lexicon(
    sentences: Sequence[Sentence], settings: TrainParserSettings
) -> tuple[Lexicon, torch.Tensor | None]:
    """The lexicon and, with `embeddings`, a vector for each table row up to the last piece."""
    words = [columns for sentence in sentences for columns in sentence.columns]
    counts, vectors = Counter(_plain(columns[1]) for columns in words), None
    if settings.embeddings:
        pieces, vectors = _pretrained_pieces(counts, settings.embeddings)
    else:
        pieces = _own_pieces(counts)
    tags = sorted(set(map(tag_of, words)))
    lemmas: dict[str, dict[str, Counter[str]]] = {tag: defaultdict(Counter) for tag in tags}
    for columns in words:
        if columns[2] != "_":
            lemmas[tag_of(columns)][columns[1]][columns[2]] += 1
    edits = {tag: _edits(lemmas[tag]) for tag in tags}
    known = {columns[2].lower() for columns in words} | {*(pieces if settings.embeddings else ())}
    known = set(filter(is_plain_word, known))
    regular = Lemmatizer(edits, {tag: {} for tag in tags}, known)
    exceptions = {tag: _exceptions(lemmas[tag], tag, regular) for tag in tags}
    relations = sorted(set(map(relation_of, words)))
    tokenizer = None if settings.english_rules else learn_tokenizer(sentences)
    lexicon = Lexicon(
        FORMAT_VERSION, relations, tags, pieces, edits, exceptions, sorted(known), tokenizer
    )
    return lexicon, vectors


def _own_pieces(counts: Counter[str]) -> list[str]:
    """Words that occur twice, and the beginnings and endings that several words share."""
    words = list(filter(is_plain_word, counts))
    starts = Counter(word[:size] for word in words for size in range(4, min(len(word), 8)))
    ends = Counter(f"##{word[-size:]}" for word in words for size in range(1, min(len(word), 6)))
    shared = (piece for piece, count in (starts + ends).items() if count >= _SHARED_BY)
    return sorted({*shared, *(word for word in words if counts[word] > 1)})


def _plain(form: str) -> str:
    return typewritten(form).lower()


def _pretrained_pieces(counts: Counter[str], embeddings: str) -> tuple[list[str], torch.Tensor]:
    """BERT's pieces in the treebank's script, and the frequent words that are not among them."""
    from safetensors.torch import load_file

    try:
        listing = Path(hf_hub_download(embeddings, "vocab.txt")).read_text("utf-8")
        tensors = load_file(hf_hub_download(embeddings, "model.safetensors"))
        (table,) = (t for name, t in tensors.items() if name.endswith("word_embeddings.weight"))
    except Exception as error:  # The hub's errors share no base class.
        raise StepError(
            f"--embeddings {embeddings} is no BERT that we can fetch: {error}"
        ) from None
    vocabulary = listing.split("\n")[:-1]
    characters = {*"".join(counts), *map(chr, range(128))}
    kept = [
        number
        for number, piece in enumerate(vocabulary)
        if characters.issuperset(piece) and not re.fullmatch(r"\[.+\]", piece)
    ]
    pieces = [vocabulary[number] for number in kept]
    vectors = table[kept].float()
    width = vectors.shape[1]
    vectors = torch.nn.functional.normalize(vectors - vectors.mean(0)) * width**0.5
    vectors = torch.cat([torch.zeros(FIRST_PIECE, width), vectors])
    frequent = {word for word, count in counts.items() if count >= _OWN_PIECE_FROM}
    whole_words = sorted(filter(is_plain_word, frequent.difference(pieces)))
    features = Features(pieces)
    outer_pieces = torch.tensor(
        [features.rows(word, True)[:2] for word in whole_words], dtype=torch.long
    )
    return pieces + whole_words, torch.cat([vectors, vectors[outer_pieces.view(-1, 2)].mean(1)])


def _edits(lemmas: dict[str, Counter[str]]) -> dict[str, Edit]:
    """For each ending, the edit that most words with that ending need."""
    votes: dict[str, Counter[Edit]] = defaultdict(Counter)
    for form, lemma in sorted(
        {(f.lower(), c.most_common()[0][0].lower()) for f, c in lemmas.items()}
    ):
        shared = len(commonprefix([form, lemma]))  # noqa: RUF071 (these are words, not paths)
        edit = len(form) - shared, lemma[shared:]
        for length in range(max(edit[0], 1), min(len(form) - 1, LONGEST_ENDING) + 1):
            if form.isalpha() and shared:
                votes[form[-length:]][edit] += 1
    winners = {ending: counts.most_common()[0] for ending, counts in sorted(votes.items())}
    return {ending: edit for ending, (edit, count) in winners.items() if count > 1}


def _exceptions(lemmas: dict[str, Counter[str]], tag: str, regular: Lemmatizer) -> dict[str, str]:
    """The words whose commonest lemma is right more often than the regular one."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    regular_hits: Counter[str] = Counter()
    for form, seen in lemmas.items():
        counts[_plain(form)] += seen
        regular_hits[_plain(form)] += seen[regular.lemma(form, tag)]
    winners = {word: seen.most_common()[0] for word, seen in sorted(counts.items())}
    return {
        word: lemma
        for word, (lemma, count) in winners.items()
        if count > regular_hits[word] and is_plain_word(word) and is_plain_word(lemma)
    }
