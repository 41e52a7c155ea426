"""Where a text's sentences are, for a model that was trained on single ones.

A text is first cut into passages: its lines, of which those of a wrapped paragraph stay together.
A passage is then cut at its stops, and the embedded parser decides those that may be something
else. Only a stretch that is too long for one sentence is also cut where no stop is.
So a plain sentence never waits for the parser.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import step_datagen
from step_trainer.decoding.parser_cuts import ParserCuts, parser_cuts
from step_trainer.decoding.punctuation import (
    LIST_MARKER,
    Stop,
    ends_in_stop,
    has_fields,
    inner_stops,
    may_start_without_stop,
)
from step_trainer.formats.model_card import ModelCard, Sources

_USUAL_SHARE = 0.15
"""A trait counts as usual in training from this share of the sources on."""
_FAR_LONGER = 2
"""How many times as long as the longest training source a piece may be, without a warning."""
_LONGEST_OF_PRETRAINING = 300
_LEAST_ESTIMATED_LONGEST = 150
_CHARACTERS_IN_A_TOKEN = 5
_NARROWEST_WRAP = 60
_NARROWEST_WRAP_BEFORE_LOWER_CASE = 30

_LETTER_OR_DIGIT = re.compile(r"[^\W_]")
_AS_WRITTEN = re.compile(r"\w[,;](?=\s)|\w[.!?]\Z|\w(?:n['\u2019]t|['\u2019](?:s|m|re|ve|ll|d))\b")
_AS_WORDS = re.compile(r"\s(?:[,;.!?]|n['\u2019]t|['\u2019](?:s|m|re|ve|ll|d))(?!\S)")


class Span(NamedTuple):
    start: int
    end: int


def describe_sources(sources: Sequence[str]) -> Sources:
    """What `sentence_spans` needs to know of the sources that a model is fine-tuned on."""
    longest = max(map(len, sources))
    # An even sample is enough for shares, and bounds the parser's work.
    sample = sources[:: 1 + len(sources) // 2000]

    def share(has_trait: Callable[[str], object]) -> float:
        return sum(bool(has_trait(source)) for source in sample) / len(sample)

    spans = _split(sample, Sources(single_sentences=True, longest=longest))
    several = {source for source, own in zip(sample, spans, strict=True) if len(own) > 1}
    several.update(filter(has_fields, sample))
    return Sources(
        single_sentences=share(several.__contains__) < _USUAL_SHARE,
        longest=longest,
        full_stops=share(ends_in_stop) > 0.5,
        list_markers=share(LIST_MARKER.match) >= _USUAL_SHARE,
        split_words=share(_AS_WORDS.search) > share(_AS_WRITTEN.search),
    )


def sources_of(card: ModelCard) -> Sources:
    """What the model's sources were like: the card's record, or else an estimate."""
    if card.sources:
        return card.sources
    if card.finetuned:
        longest = max(_CHARACTERS_IN_A_TOKEN * card.longest_target, _LEAST_ESTIMATED_LONGEST)
        return Sources(single_sentences=card.by_sentence, longest=longest)
    return Sources(
        single_sentences=card.by_sentence,
        longest=_LONGEST_OF_PRETRAINING,
        split_words=card.kind != "plain",
    )


def is_too_long(piece: str, card: ModelCard) -> bool:
    """Whether it is far longer than any training source. Nothing tells that of a plain model."""
    is_trained_here = card.finetuned or card.kind != "plain"
    return is_trained_here and len(piece) > _FAR_LONGER * sources_of(card).longest


def whole_span(text: str) -> list[Span]:
    """The one span of a text that is not split, or none if it is blank."""
    stripped = _stripped(text, Span(0, len(text)))
    if stripped.start == stripped.end:
        return []
    # The first of several lines keeps its indentation.
    return [Span(stripped.end - len(step_datagen.trimmed(text)), stripped.end)]


def sentence_spans(texts: Sequence[str], card: ModelCard) -> list[list[Span]]:
    """Each text's sentences. Space, list markers and lines of signs lie between them."""
    return _split(texts, sources_of(card))


def _split(texts: Sequence[str], sources: Sources) -> list[list[Span]]:
    passages = [(number, span) for number, text in enumerate(texts) for span in _passages(text)]
    contents = [texts[number][start:end] for number, (start, end) in passages]
    doubtful = [content for content in contents if _needs_parser(content, sources)]
    cuts = dict(zip(doubtful, parser_cuts(doubtful), strict=True))
    no_cuts = ParserCuts(set(), set())
    spans: list[list[Span]] = [[] for _ in texts]
    for (number, (offset, _)), content in zip(passages, contents, strict=True):
        for start, end in _sentences(content, cuts.get(content, no_cuts), sources):
            spans[number].append(Span(offset + start, offset + end))
    return [_without_signs(text, own) for text, own in zip(texts, spans, strict=True)]


def _without_signs(text: str, spans: list[Span]) -> list[Span]:
    """A rule such as `-----` is no sentence, unless it is all that the model is asked about."""
    if len(spans) == 1:
        return spans
    return [span for span in spans if _LETTER_OR_DIGIT.search(text, *span)]


def _passages(text: str) -> list[Span]:
    """The lines that are not blank, with the lines of a wrapped sentence joined."""
    passages: list[Span] = []
    end = len(text)
    following = ""
    # Backwards, since only a stop further down tells a wrapped sentence from the items of a list.
    comes_to_a_stop = False
    for line in reversed(text.splitlines(keepends=True)):
        span = _stripped(text, Span(end - len(line), end))
        content = text[span.start : span.end]
        if content and comes_to_a_stop and _wraps(content, following):
            passages[-1] = Span(span.start, passages[-1].end)
        else:
            comes_to_a_stop = ends_in_stop(content) or any(inner_stops(content))
            if content:
                passages.append(span)
        end -= len(line)
        following = content
    return passages[::-1]


def _wraps(line: str, following: str) -> bool:
    """Whether `line` seems to end only because the next word had no room in it."""
    if ends_in_stop(line) or line.endswith(":"):
        return False
    if line.startswith("#") or LIST_MARKER.match(following):
        return False
    width = len(line) + 1 + len(following.split(maxsplit=1)[0])
    if following[0].islower():
        return width > _NARROWEST_WRAP_BEFORE_LOWER_CASE
    return width > _NARROWEST_WRAP


def _needs_parser(passage: str, sources: Sources) -> bool:
    stops = list(_stops(passage, sources))
    if not all(stop.is_sure for stop in stops) or len(passage.splitlines()) > 1:
        return True
    bounds = [0, *(stop.next_start for stop in stops), len(passage)]
    return any(_may_run_on(passage[start:end], sources) for start, end in pairwise(bounds))


def _sentences(passage: str, cuts: ParserCuts, sources: Sources) -> Iterator[Span]:
    after_stops = [
        stop.next_start
        for stop in _stops(passage, sources)
        if stop.is_sure or stop.next_start in cuts.sentences
    ]
    starts = {0, *after_stops}
    for start, end in pairwise([0, *after_stops, len(passage)]):
        stretch = passage[start:end].rstrip()
        inside = range(start + 1, end)
        offsets = cuts.sentences.intersection(inside)
        if not _may_run_on(stretch, sources):
            offsets = {offset for offset in offsets if passage[offset - 1] in "\n\r"}
        elif _surely_runs_on(stretch, sources):
            offsets |= cuts.clauses.intersection(inside)
        starts.update(offset for offset in offsets if may_start_without_stop(passage, offset))
    for start, end in pairwise([*sorted(starts), len(passage)]):
        if not sources.list_markers and (marker := LIST_MARKER.match(passage, start, end)):
            start = marker.end()
        yield _stripped(passage, Span(start, end))


def _stops(passage: str, sources: Sources) -> Iterator[Stop]:
    is_punctuated = ends_in_stop(passage) or _may_run_on(passage, sources)
    return inner_stops(passage, is_punctuated)


def _may_run_on(stretch: str, sources: Sources) -> bool:
    """Whether a stretch without inner stops is long enough to hold several sentences."""
    stretch = stretch.rstrip()
    if sources.full_stops and not ends_in_stop(stretch):
        # Its writer leaves stops out, where the training sources have them.
        return len(stretch) > sources.longest // 2
    return len(stretch) > sources.longest


def _surely_runs_on(stretch: str, sources: Sources) -> bool:
    """Whether it is longer than the model knows, and lacks the stop that a sentence would have."""
    lacks_stop = sources.full_stops is not False and not ends_in_stop(stretch)
    return lacks_stop and len(stretch) > sources.longest


def _stripped(text: str, span: Span) -> Span:
    content = text[span.start : span.end]
    start = span.end - len(content.lstrip())
    return Span(start, start + len(content.strip()))
