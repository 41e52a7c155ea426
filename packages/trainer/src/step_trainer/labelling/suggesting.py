"""The sentences to label next: those of a random shortlist that the model is least sure of.

The least sure of a large pool would be its oddities, and finding them would need an answer to every
sentence. The shortlist is drawn in one pass and in flat memory.
"""

import heapq
import logging
import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from msgspec.structs import asdict, replace

from step_datagen import StepError
from step_datagen.console import progress_bar, validate, with_progress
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
_SHORTLISTED_FOR_EACH = 10
_SHORTEST_SHORTLIST = 500

log = logging.getLogger(__name__)


class _Candidate(NamedTuple):
    lot: int
    """Copies draw the same lot, so that boilerplate has one chance."""
    sentence: Input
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
    The least sure answers come first.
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
    size = max(_SHORTEST_SHORTLIST, _SHORTLISTED_FOR_EACH * count)
    # With the model's keys in the seed, each round of labelling looks at other sentences.
    shortlist = _draw_shortlist(fresh, size, f"{seed} {' '.join(model.card.source_keys)}")
    answers = _answers(model, shortlist, rules, decoding)
    chosen = heapq.nsmallest(count, answers, key=lambda answer: answer.probability)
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


def _draw_shortlist(sentences: Iterable[Input], size: int, seed: str) -> list[Input]:
    """The sentences with the lowest lots, of which no two are near-copies."""
    kept: list[_Candidate] = []
    unread = iter(sentences)
    while batch := list(islice(unread, size // 8)):
        highest = kept[-1].lot if len(kept) == size else math.inf
        for sentence in batch:
            lot = hash_of(f"{seed} {skeleton(sentence.source)}")
            if lot <= highest:
                kept.append(_Candidate(lot, sentence, copy_keys(sentence.source)))
        kept.sort(key=lambda candidate: (candidate.lot, candidate.sentence.source))
        kept = list(islice(_without_near_copies(kept), size))
    return [candidate.sentence for candidate in kept]


def _answers(
    model: Model, sentences: list[Input], rules: Mapping[str, str] | None, decoding: DecodeSettings
) -> Iterator[Answer]:
    with progress_bar("answer", " sentences", len(sentences)) as bar:
        for start in range(0, len(sentences), _ANSWERED_AT_ONCE):
            batch = sentences[start : start + _ANSWERED_AT_ONCE]
            answers = model.answer([item.source for item in batch], rules, **asdict(decoding))
            for sentence, answer in zip(batch, answers, strict=True):
                yield replace(answer, place=sentence.place)
            bar.update(len(batch))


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
