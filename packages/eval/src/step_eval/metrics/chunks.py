"""Chunk F over bracketed sentences such as `( NP The action ) ( VP came ) .`"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from step_eval.metrics.counts import Counts, References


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
    label = ""
    start = 0
    previous = ""
    for token in text.split():
        if token in ("(", ")"):
            if token == ")" and label and start < len(words):
                chunks.append(Chunk(label, start, len(words)))
            label = ""
        elif previous == "(":
            label = token
            start = len(words)
        else:
            words.append(token)
        previous = token
    return Chunked(words, chunks)


def is_well_formed(text: str) -> bool:
    """Whether each bracket belongs to a chunk, and this is not a line of a CoNLL file."""
    tokens = text.split()
    balanced = tokens.count("(") == tokens.count(")") == len(read_chunks(text).chunks)
    return balanced and not tokens[-1].startswith(("B-", "I-"))


def count_chunks(
    references: References, predictions: Sequence[str], lenient: bool = False
) -> Counts:
    """Each answer's right, gold and predicted chunks, by the reference that suits it best."""
    count = _count_strings if lenient else _count_aligned
    counts = [
        max((count(gold, prediction) for gold in golds), key=lambda own: _f_score(own)["f1"])
        for golds, prediction in zip(references, predictions, strict=True)
    ]
    return Counts(counts, _f_score)


def _count_aligned(gold: str, prediction: str) -> tuple[int, int, int]:
    """A chunk is right if its label matches and its words align with exactly one gold chunk's."""
    wanted, given = read_chunks(gold), read_chunks(prediction)
    return _right(wanted, given), len(wanted.chunks), len(given.chunks)


def _count_strings(gold: str, prediction: str) -> tuple[int, int, int]:
    """For the paper's F: multisets of lower-cased chunk strings, wherever they stand."""
    wanted, given = _chunk_strings(gold), _chunk_strings(prediction)
    return (wanted & given).total(), wanted.total(), given.total()


def _chunk_strings(text: str) -> Counter[tuple[str, ...]]:
    words, chunks = read_chunks(text.lower())
    return Counter((label, *words[start:end]) for label, start, end in chunks)


def _f_score(counts: Sequence[float]) -> dict[str, float]:
    right, gold, predicted = counts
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
