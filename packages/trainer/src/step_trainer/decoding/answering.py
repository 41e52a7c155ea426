"""The one path from texts to answers: split, clean, decode, and join again."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice, product
from typing import NamedTuple

from msgspec.structs import replace

from step_datagen import split_words
from step_trainer.data.examples import EncodedExample
from step_trainer.data.pairs import clean_text, encode_text
from step_trainer.decoding.answers import Answer, Prediction, SentenceAnswer
from step_trainer.decoding.documents import (
    Span,
    is_too_long,
    sentence_spans,
    sources_of,
    whole_span,
)
from step_trainer.decoding.input_files import Input
from step_trainer.decoding.instructions import instruction
from step_trainer.decoding.marks import marks_of
from step_trainer.decoding.predicting import Predictor
from step_trainer.decoding.searches import Hypothesis
from step_trainer.decoding.settings import DecodeSettings
from step_trainer.decoding.spacing import restore_spacing, with_known_spacing


class _Piece(NamedTuple):
    """A part of an input that the model answers in one go."""

    span: Span
    place: str
    written: str
    given: str
    """What the model gets: `written`, with only such spacing as it was trained on."""


class _Decoded(NamedTuple):
    n_best: list[Prediction]
    cut: bool


def answer_texts(
    model: Predictor, texts: Mapping[str, str], rules: Mapping[str, str], settings: DecodeSettings
) -> list[Answer]:
    """An answer for each text. `texts` are keyed by their places, which messages name."""
    for place, text in texts.items():
        if not isinstance(text, str):
            raise TypeError(f"{place} is {text!r:.40}, and predict takes strings")
    by_sentence = model.card.by_sentence if settings.by_sentence is None else settings.by_sentence
    if by_sentence:
        spans = sentence_spans(list(texts.values()), model.card)
    else:
        spans = [whole_span(text) for text in texts.values()]
    pieces = [
        _pieces(model, place, text, its_spans, by_sentence)
        for (place, text), its_spans in zip(texts.items(), spans, strict=True)
    ]
    decoded = iter(_decode(model, [piece for own in pieces for piece in own], rules, settings))

    answers = []
    for (place, text), own in zip(texts.items(), pieces, strict=True):
        found = list(islice(decoded, len(own)))
        between = _between(text, own) if by_sentence else [""] * (len(own) + 1)
        n_best = _best_joined([each.n_best for each in found], between, settings.n_best or 1)
        sentences = tuple(_sentence_answer(model, *both) for both in zip(own, found, strict=True))
        answers.append(Answer(place=place, source=text, n_best=n_best, sentences=sentences))
    return answers


def answer_inputs(
    model: Predictor, batch: Sequence[Input], rules: Mapping[str, str], settings: DecodeSettings
) -> list[Answer]:
    """The answers to a batch of one file's inputs."""
    texts = {item.place: item.source for item in batch}
    if any(item.words for item in batch):
        # CoNLL-U has its sentences and words already.
        if settings.split_words or sources_of(model.card).split_words:
            texts = {item.place: " ".join(item.words) for item in batch}
        settings = replace(settings, by_sentence=False, split_words=False)
    return answer_texts(model, texts, rules, settings)


def _pieces(
    model: Predictor, place: str, text: str, spans: Sequence[Span], by_sentence: bool
) -> list[_Piece]:
    pieces = []
    for start, end in spans:
        written = clean_text(text[start:end])
        given = with_known_spacing(written, model.codec, model.card) if by_sentence else written
        its_place = place if len(spans) == 1 else f"{place}, characters {start} to {end},"
        pieces.append(_Piece(Span(start, end), its_place, written, given))
    return pieces


def _decode(
    model: Predictor, pieces: Sequence[_Piece], rules: Mapping[str, str], settings: DecodeSettings
) -> list[_Decoded]:
    rule_ids, task_ids = instruction(model.card, model.codec.tokenizer, rules)
    inputs = []
    for piece in pieces:
        source = " ".join(split_words(piece.given)) if settings.split_words else piece.given
        source_ids = encode_text(model.codec, source, piece.place, model.card.escaped)
        inputs.append(EncodedExample(rule_ids, task_ids + source_ids))
    found = model.decode(inputs, settings)
    return [
        _as_text(model, piece, hypotheses, settings.n_best or 1)
        for piece, hypotheses in zip(pieces, found, strict=True)
    ]


def _as_text(
    model: Predictor, piece: _Piece, hypotheses: Sequence[Hypothesis], n_best: int
) -> _Decoded:
    """The best prediction or, if `n_best` is more than 1, the most probable ones.

    Hypotheses that spell the same text in other tokens are one prediction. One that was cut has
    the probability 0, since the model never said that it ends there.
    """
    probabilities: defaultdict[str, float] = defaultdict(float)
    finished = set()
    for ids, log_probability in hypotheses if n_best > 1 else hypotheses[:1]:
        output = restore_spacing(piece.written, piece.given, model.codec.decode(ids))
        if ids[-1] == model.codec.tokenizer.eos_id:
            finished.add(output)
            probabilities[output] += math.exp(log_probability)
        else:
            probabilities.setdefault(output, 0.0)
    predictions = [Prediction(output, min(total, 1.0)) for output, total in probabilities.items()]
    predictions.sort(key=lambda prediction: -prediction.probability)
    return _Decoded(predictions[:n_best], cut=predictions[0].output not in finished)


def _sentence_answer(model: Predictor, piece: _Piece, decoded: _Decoded) -> SentenceAnswer:
    return SentenceAnswer(
        start=piece.span.start,
        end=piece.span.end,
        output=decoded.n_best[0].output,
        probability=decoded.n_best[0].probability,
        cut=decoded.cut,
        too_long=is_too_long(piece.given, model.card),
        marks=marks_of(model.card, piece.written, decoded.n_best[0].output),
    )


def _between(text: str, pieces: Sequence[_Piece]) -> list[str]:
    """What stands before, between and after the pieces.

    A single line is answered without its line break, and a lone sentence without outer space.
    """
    lines = text.splitlines()
    is_one_line = len(lines) == 1
    if is_one_line:
        text = lines[0]
    starts = [0, *(piece.span.end for piece in pieces)]
    ends = [*(piece.span.start for piece in pieces), len(text)]
    between = [text[start:end] for start, end in zip(starts, ends, strict=True)]
    if is_one_line and len(pieces) <= 1 and not "".join(between).strip():
        return [""] * len(between)
    return between


def _best_joined(
    choices: Sequence[Sequence[Prediction]], between: Sequence[str], count: int
) -> tuple[Prediction, ...]:
    """The most probable texts that have one of its `choices` for each piece."""
    # A text is told by where it takes another choice than the first, which is in few places.
    # Its odds are its probability over that of the best text, which may be too small for a float.
    best: list[tuple[float, dict[int, int]]] = [(1.0, {})]
    for piece, (first, *others) in enumerate(choices):
        candidates = list(best)
        for (odds, deviations), (rank, other) in product(best, enumerate(others, 1)):
            ratio = other.probability / first.probability if first.probability else 0.0
            candidates.append((odds * ratio, deviations | {piece: rank}))
        best = heapq.nlargest(count, candidates, key=lambda candidate: candidate[0])
    return tuple(
        _joined((own[deviations.get(piece, 0)] for piece, own in enumerate(choices)), between)
        for _, deviations in best
    )


def _joined(predictions: Iterable[Prediction], between: Sequence[str]) -> Prediction:
    parts = [between[0]]
    probability = 1.0
    for prediction, following in zip(predictions, between[1:], strict=True):
        parts += [prediction.output, following]
        probability *= prediction.probability
    return Prediction("".join(parts), probability)
