"""Chunk F over bracketed sentences such as `( NP The action ) ( VP came ) .`"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Chunk(NamedTuple):
    label: str
    start: int
    end: int


class Chunked(NamedTuple):
    words: list[str]
    chunks: list[Chunk]


def bracket(words: Sequence[str], tags: Sequence[str]) -> str:
    """Write BIO tags as brackets. As in conlleval, an `I-` that continues nothing opens a chunk."""
    tokens: list[str] = []
    open_label = ""
    for word, tag in zip(words, tags, strict=True):
        label = tag[2:]
        if label != open_label or tag.startswith("B-"):
            tokens += [")"] if open_label else []
            tokens += ["(", label] if label else []
        tokens.append(word)
        open_label = label
    return " ".join([*tokens, ")"] if open_label else tokens)


def read_chunks(text: str) -> Chunked:
    """The words, and the well-formed `( LABEL words )` groups. Stray brackets make no chunk."""
    words: list[str] = []
    chunks: list[Chunk] = []
    label, start, previous = "", 0, ""
    for token in text.split():
        if token in ("(", ")"):
            if token == ")" and label and start < len(words):
                chunks.append(Chunk(label, start, len(words)))
            label = ""
        elif previous == "(":
            label, start = token, len(words)
        else:
            words.append(token)
        previous = token
    return Chunked(words, chunks)


def is_well_formed(text: str) -> bool:
    """Whether each bracket belongs to a chunk, and this is not a line of a CoNLL file."""
    tokens = text.split()
    balanced = tokens.count("(") == tokens.count(")") == len(read_chunks(text).chunks)
    return balanced and not tokens[-1].startswith(("B-", "I-"))


def chunk_f(golds: Sequence[str], predictions: Sequence[str]) -> dict[str, float]:
    """A chunk is right if its label matches and its words align with exactly one gold chunk's."""
    pairs = zip(map(read_chunks, golds), map(read_chunks, predictions), strict=True)
    return _f_score((_right(g, p), len(g.chunks), len(p.chunks)) for g, p in pairs)


def chunk_string_f(golds: Sequence[str], predictions: Sequence[str]) -> dict[str, float]:
    """The paper's F: multisets of lower-cased chunk strings, wherever they stand."""
    pairs = zip(map(_chunk_strings, golds), map(_chunk_strings, predictions), strict=True)
    return _f_score(((g & p).total(), g.total(), p.total()) for g, p in pairs)


def _chunk_strings(text: str) -> Counter[tuple[str, ...]]:
    words, chunks = read_chunks(text.lower())
    return Counter((label, *words[start:end]) for label, start, end in chunks)


def _f_score(counts: Iterable[tuple[int, int, int]]) -> dict[str, float]:
    right, gold, predicted = map(sum, zip(*counts, strict=True))
    if not gold and not predicted:
        return {"f1": 100.0, "precision": 100.0, "recall": 100.0}
    return {
        "f1": 200 * right / (gold + predicted),
        "precision": 100 * right / max(predicted, 1),
        "recall": 100 * right / max(gold, 1),
    }


def _right(gold: Chunked, predicted: Chunked) -> int:
    """Right chunks under a longest common subsequence of the words.

    Repeated words allow several such alignments. The one with the most right chunks counts, so
    that the score does not depend on how ties are broken.
    """
    if gold.words == predicted.words:
        return len(set(gold.chunks) & set(predicted.chunks))
    gold_ending, predicted_ending = _by_end(gold), _by_end(predicted)
    word_value = len(gold.chunks) + 1  # one more aligned word outweighs all chunks
    vocabulary = set(gold.words)
    starts = {chunk.start for chunk in predicted.chunks}
    row = row_at_start = [0] * (len(gold.words) + 1)
    for i, word in enumerate(predicted.words):
        if i in starts:
            row_at_start = row
        if word not in vocabulary:
            continue
        chunk = predicted_ending.get(i + 1)
        above, row = row, [0]
        for j, gold_word in enumerate(gold.words, start=1):
            best = max(above[j], row[-1])
            if word == gold_word:
                best = max(best, above[j - 1] + word_value)
                if chunk and chunk == gold_ending.get(j):
                    size = len(chunk) - 1
                    best = max(best, row_at_start[j - size] + size * word_value + 1)
            row.append(best)
    return row[-1] % word_value


def _by_end(sentence: Chunked) -> dict[int, tuple[str, ...]]:
    return {end: (label, *sentence.words[start:end]) for label, start, end in sentence.chunks}
