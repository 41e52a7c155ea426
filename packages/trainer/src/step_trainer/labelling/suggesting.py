"""The sentences to label next: a random sample in which each counts by the model's doubt of it.

Each sentence draws a waiting time, which is shorter the more the model doubts it, and those with
the shortest are taken. That is a weighted sample in one pass and in flat memory. No doubt is above
1, so the draw alone rules out most sentences of a large pool, and the model never sees those.
"""

import logging
import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from msgspec.structs import asdict, replace

from step_datagen import StepError
from step_datagen.console import validate, with_progress
from step_trainer.data.pairs import Pairs
from step_trainer.decoding.answers import Answer
from step_trainer.decoding.input_files import Input
from step_trainer.decoding.settings import DecodeSettings
from step_trainer.formats.model_card import ModelCard
from step_trainer.hub.loading import load
from step_trainer.labelling.labelled import Labelled
from step_trainer.labelling.near_copies import copy_keys, hash_of, skeleton
from step_trainer.labelling.pool import TextFiles, sentences_of
from step_trainer.labelling.settings import SuggestSettings
from step_trainer.labelling.sheet import require_new_sheet, write_sheet
from step_trainer.model import Model

Texts = Iterable[str | os.PathLike[str]] | os.PathLike[str] | TextFiles

_ANSWERED_AT_ONCE = 512
_LEAST_DOUBT = 1e-6
_KEPT_FOR_EACH = 2
"""A newcomer may oust several near-copies of itself, so more than the count are kept."""

log = logging.getLogger(__name__)


class _Candidate(NamedTuple):
    wait: float
    answer: Answer
    keys: set[int]


def suggest(
    model: Model | str | os.PathLike[str],
    texts: Texts,
    count: int = 50,
    *,
    labelled: Pairs = (),
    out: str | os.PathLike[str] | None = None,
    seed: int = 0,
    rules: Mapping[str, str] | None = None,
    **settings: Any,
) -> list[Answer]:
    """The model's answers to the `count` sentences of `texts` that are most worth labelling.

    A string in `texts` is a sentence or a document, and a `Path` is a file or a folder of them.
    The model's training pairs are left out, and so are the pairs `labelled`, and near-copies.
    `out` is a new TSV file for correcting the answers. `rules` and `settings` are `Model.answer`'s.
    """
    if isinstance(texts, str):
        raise TypeError("suggest takes a list of texts or a Path, not one string")
    validate(SuggestSettings(count=count, seed=seed))
    decoding = validate(DecodeSettings(**settings))
    if out is not None:
        require_new_sheet(out)
    if not isinstance(model, Model):
        model = load(model, bare=True)
    by_sentence = model.card.by_sentence if decoding.by_sentence is None else decoding.by_sentence

    counts: Counter[str] = Counter()
    sentences = sentences_of(_inputs(texts, model.card, by_sentence), model.card, by_sentence)
    known = Labelled(model.card, [pair[0] for pair in labelled])
    if model.card.finetuned and not known.has_record and not labelled:
        log.warning(
            "Warning: this machine has no record of the pairs that the model was fine-tuned on. "
            "To leave them out, name their files with --labelled."
        )
    fresh = _usable(with_progress(sentences, "read", " sentences", None), model, known, counts)
    chosen = _sample(model, fresh, count, seed, rules, decoding)
    _report(counts, len(chosen), count)
    if out is not None:
        write_sheet(out, chosen)
    return chosen


def _inputs(texts: Texts, card: ModelCard, by_sentence: bool) -> Iterator[Input]:
    if isinstance(texts, os.PathLike):
        texts = TextFiles([texts])
    if isinstance(texts, TextFiles):
        yield from texts.read(card, by_sentence)
        return
    for number, text in enumerate(texts, 1):
        if isinstance(text, os.PathLike):
            yield from TextFiles([text]).read(card, by_sentence)
        elif isinstance(text, str):
            yield Input(f"input {number}", text)
        else:
            raise TypeError(f"input {number} is {text!r:.40}, and suggest takes strings and paths")


def _usable(
    sentences: Iterable[Input], model: Model, known: Labelled, counts: Counter[str]
) -> Iterator[Input]:
    for sentence in sentences:
        counts["read"] += 1
        if sentence.source in known:
            counts["labelled"] += 1
        elif any(map(str.isalnum, sentence.source)):
            try:
                model.encode(sentence.source, sentence.place)
            except StepError as error:
                log.warning("Warning: left out a text that could not be trained on: %s", error)
            else:
                yield sentence


def _sample(
    model: Model,
    sentences: Iterable[Input],
    count: int,
    seed: int,
    rules: Mapping[str, str] | None,
    decoding: DecodeSettings,
) -> list[Answer]:
    """In the order of their draw, so that the first few are a good sample too."""
    kept: list[_Candidate] = []
    room = _KEPT_FOR_EACH * count

    def has_a_chance(sentence: Input) -> bool:
        return len(kept) < room or _draw(sentence.source, seed) < kept[-1].wait

    hopeful = filter(has_a_chance, sentences)
    while batch := list(islice(hopeful, _ANSWERED_AT_ONCE)):
        places = {sentence.source: sentence.place for sentence in reversed(batch)}
        for answer in model.answer(list(places), rules, **asdict(decoding)):
            wait = _draw(answer.source, seed) / max(1 - answer.probability, _LEAST_DOUBT)
            placed = replace(answer, place=places[answer.source])
            kept.append(_Candidate(wait, placed, copy_keys(answer.source)))
        kept.sort(key=lambda candidate: (candidate.wait, candidate.answer.source))
        kept = list(islice(_without_near_copies(kept), room))
    return [candidate.answer for candidate in kept[:count]]


def _draw(text: str, seed: int) -> float:
    """An exponential waiting time. Copies draw the same, so that boilerplate has one chance."""
    uniform = (hash_of(f"{seed} {skeleton(text)}") + 1) / 2**64
    return -math.log(uniform)


def _without_near_copies(candidates: Sequence[_Candidate]) -> Iterator[_Candidate]:
    taken: set[int] = set()
    for candidate in candidates:
        if taken.isdisjoint(candidate.keys):
            taken |= candidate.keys
            yield candidate


def _report(counts: Counter[str], chosen: int, count: int) -> None:
    if not counts["read"]:
        raise StepError("the inputs hold no text")
    summary = (
        f"of {counts['read']:,} sentences, {counts['labelled']:,} are labelled already or "
        "near-copies of labelled ones"
    )
    if not chosen:
        raise StepError(f"there is nothing to suggest: {summary}. Give it new text.")
    log.info(summary)
    if chosen < count:
        log.warning("Warning: only %d of the others differ enough, not %d.", chosen, count)
