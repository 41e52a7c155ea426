"""Where a text's sentences are, for a model that was trained on single ones.

A text is first cut into passages: its lines, of which those of a wrapped paragraph stay together.
A passage is then cut at its stops, and the embedded parser decides those that may be something
else. Only in a stretch that is too long for one sentence may the parser cut where no stop is.
So a plain sentence never waits for the parser.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

import step_datagen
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

_STOP = r"""
    (?P<stop> [.!?\u2026\u3002\uff01\uff1f] )
    (?P<closing> (?: ["')\]\u2019\u201d\u00bb\u300d*_] | \[\d{1,3}\]
                   | \ (?:[)\]\u201d]|'')(?!\S) ){0,8} )
"""
_FINAL_STOP = re.compile(rf"{_STOP} \Z", re.VERBOSE)
_INNER_STOP = re.compile(
    rf"""{_STOP} (?: \s+ (?=\S)
                   | (?<=[a-z]{{2}}[.!?]) (?=[A-Z][a-z\s'])  # The space was forgotten.
                   | (?<=[\u3002\uff01\uff1f]) (?=\w) )""",
    re.VERBOSE,
)
_LAST_WORD = re.compile(r"[\w.]*\Z")
_LIST_MARKER = re.compile(
    r"""(?: (?: [-*+>\u2013\u2014\u2022\u2023\u2043\u25aa\u25cf\u25e6\u00b7] | >+ | \#{1,6}
              | \d{1,2}(?:\.\d{1,2})*[.)] | \(?[a-z]\) | \(\d{1,2}\) | \[[ xX]\] ) \s+ (?=\S)
          | \u2022 (?=\w) ){1,4}""",
    re.VERBOSE,
)
_LETTER_OR_DIGIT = re.compile(r"[^\W_]")
_OPENING_SIGNS = "\"'(\u2018\u201c"
_SEPARATORS = tuple("|,;:=/\\<)]}")
"""No sentence starts with one of these. After a stop, they join the fields of one source."""

# These stand before what they belong to, so they end no sentence.
_LEADING_ABBREVIATION = re.compile(
    r"""(?i: mr | mrs | dr | drs | prof | messrs | mmes | mme | mlle | sgt | capt | lt
           | vs | cf | viz | e\.g | i\.e | approx | incl | excl | esp )
        | Ms | Rev | Gen | Col | Gov | Sen | Rep | Mt""",
    re.VERBOSE,
)
_ABBREVIATION = re.compile(
    r"""[^\W\d] | [^\W\d]{1,3} (?:\.[^\W\d]{1,3})+
        | (?i: etc | al | inc | ltd | corp | co | bros | dept | st | ave | blvd | jr | sr | ms
             | fig | vol | pp | ca | ft | oz | lbs? | tbsp | tsp | hrs? | mins? | yrs? | wks? | pts?
             | appt | tel | ext | jan | feb | apr | aug | sept? | oct | nov | dec )
        | Ala | Ariz | Calif | Colo | Conn | Fla | Ga | Ill | Ind | Kan | Ky | La | Mass | Md | Mich
        | Minn | Mo | Neb | Nev | Okla | Ore | Pa | Tenn | Va | Vt | Wash | Wis | Wyo""",
    re.VERBOSE,
)
_SHORT_NAME = re.compile(r"[A-Z][a-z]{1,5}")
"""It may be an abbreviation that the list lacks."""
_OPENING_WORD = re.compile(
    r"(?:The|This|That|These|There|It|He|She|We|They|You|My|Our|His|Her|Their|But|Then|An?)\s"
)
"""With its capital, it starts a sentence even after an abbreviation."""
_LOWER_CASE_OPENING = re.compile(r"(?:i|it|he|she|we|they|my|then)\b")

_AS_WRITTEN = re.compile(r"\w[,;](?=\s)|\w[.!?]\Z|\w(?:n['\u2019]t|['\u2019](?:s|m|re|ve|ll|d))\b")
_AS_WORDS = re.compile(r"\s(?:[,;.!?]|n['\u2019]t|['\u2019](?:s|m|re|ve|ll|d))(?!\S)")


class Span(NamedTuple):
    start: int
    end: int


class _Stop(NamedTuple):
    next_start: int
    is_sure: bool
    """Whether it ends a sentence whatever the parser says."""


def describe_sources(sources: Sequence[str]) -> Sources:
    """What `sentence_spans` needs to know of the sources that a model is fine-tuned on."""
    longest = max(map(len, sources))
    # An even sample is enough for shares, and bounds the parser's work.
    sample = sources[:: 1 + len(sources) // 2000]

    def share(has_trait: Callable[[str], object]) -> float:
        return sum(bool(has_trait(source)) for source in sample) / len(sample)

    spans = _split(sample, Sources(single_sentences=True, longest=longest))
    several = {source for source, own in zip(sample, spans, strict=True) if len(own) > 1}
    several.update(filter(_has_fields, sample))
    return Sources(
        single_sentences=share(several.__contains__) < _USUAL_SHARE,
        longest=longest,
        full_stops=share(_ends_in_stop) > 0.5,
        list_markers=share(_LIST_MARKER.match) >= _USUAL_SHARE,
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
    parsed = _parser_starts([content for content in contents if _needs_parser(content, sources)])
    spans: list[list[Span]] = [[] for _ in texts]
    for (number, (offset, _)), content in zip(passages, contents, strict=True):
        for start, end in _sentences(content, parsed.get(content, set()), sources):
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
            comes_to_a_stop = _ends_in_stop(content) or bool(_INNER_STOP.search(content))
            if content:
                passages.append(span)
        end -= len(line)
        following = content
    return passages[::-1]


def _wraps(line: str, following: str) -> bool:
    """Whether `line` seems to end only because the next word had no room in it."""
    if line.endswith(":") or line.startswith("#") or _LIST_MARKER.match(following):
        return False
    if _ends_in_stop(line) and not _LEADING_ABBREVIATION.fullmatch(_word_before(line, -1)):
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


def _parser_starts(passages: Sequence[str]) -> dict[str, set[int]]:
    """By passage, the offsets at which the parser starts a sentence."""
    if not passages:
        return {}
    # The parser would end a sentence at each line break.
    unwrapped = [re.sub(r"\s", " ", passage) for passage in passages]
    parsed = step_datagen.parse_texts(unwrapped, offsets=True)
    return {
        passage: {sentence.start for sentence in sentences}
        for passage, sentences in zip(passages, parsed, strict=True)
    }


def _sentences(passage: str, parser_starts: set[int], sources: Sources) -> Iterator[Span]:
    after_stops = [
        stop.next_start
        for stop in _stops(passage, sources)
        if stop.is_sure or stop.next_start in parser_starts
    ]
    starts = {0, *after_stops}
    for start, end in pairwise([0, *after_stops, len(passage)]):
        may_run_on = _may_run_on(passage[start:end], sources)
        for offset in parser_starts.intersection(range(start + 1, end)):
            starts_line = passage[offset - 1] in "\n\r"
            if (may_run_on or starts_line) and _may_start_without_stop(passage, offset):
                starts.add(offset)
    for start, end in pairwise([*sorted(starts), len(passage)]):
        if not sources.list_markers and (marker := _LIST_MARKER.match(passage, start, end)):
            start = marker.end()
        yield _stripped(passage, Span(start, end))


def _stops(passage: str, sources: Sources) -> Iterator[_Stop]:
    """The stops inside a passage that may end a sentence."""
    # Where the writer sets no full stop, an abbreviation's dot is none either.
    is_punctuated = _ends_in_stop(passage) or _may_run_on(passage, sources)
    marker = _LIST_MARKER.match(passage)
    for match in _INNER_STOP.finditer(passage):
        if marker and match.end() <= marker.end():  # As in `1. Stir.`
            continue
        verdict = _judge_stop(passage, match, is_punctuated)
        if verdict != "no":
            yield _Stop(match.end(), is_sure=verdict == "yes")
            marker = _LIST_MARKER.match(passage, match.end())


def _judge_stop(
    passage: str, stop: re.Match[str], is_punctuated: bool
) -> Literal["yes", "no", "ask the parser"]:
    """Whether a sentence ends here."""
    following = passage[stop.end()]
    word = _word_before(passage, stop.start()) if stop["stop"] == "." else ""
    if following in _SEPARATORS or _LEADING_ABBREVIATION.fullmatch(word):
        return "no"
    if _OPENING_WORD.match(passage, stop.end()):
        return "yes"
    may_open = following.isupper() or following in _OPENING_SIGNS
    if _ABBREVIATION.fullmatch(word):
        return "ask the parser" if may_open and is_punctuated else "no"
    if _LIST_MARKER.match(passage, stop.end()):
        return "yes"
    if _SHORT_NAME.fullmatch(word):
        if _LOWER_CASE_OPENING.match(passage, stop.end()):
            return "yes"
        return "ask the parser" if may_open else "no"
    is_ellipsis = stop["stop"] == "\u2026" or word.endswith(".")
    # As in `"Why?" she asked` and `Yahoo! is`.
    may_go_on = following.islower() and (stop["closing"] or stop["stop"] == "!")
    is_plain = following.isalpha() and passage[stop.end() - 1].isspace()
    return "yes" if is_plain and not (is_ellipsis or may_go_on) else "ask the parser"


def _may_run_on(stretch: str, sources: Sources) -> bool:
    """Whether a stretch without inner stops is long enough to hold several sentences."""
    stretch = stretch.rstrip()
    if sources.full_stops and not _ends_in_stop(stretch):
        # Its writer leaves stops out, where the training sources have them.
        return len(stretch) > sources.longest // 2
    return len(stretch) > sources.longest


def _may_start_without_stop(passage: str, offset: int) -> bool:
    if not (passage[offset - 1].isspace() and passage[offset].isalnum()):
        return False
    before = passage[max(offset - 40, 0) : offset].rstrip()
    if before.endswith("|") or _LIST_MARKER.fullmatch(passage, 0, offset):
        return False
    return not (before.endswith(".") and _LEADING_ABBREVIATION.fullmatch(_word_before(before, -1)))


def _has_fields(source: str) -> bool:
    """Whether a separator follows a sentence, as between a question and its answer."""
    return any(source[stop.end()] in "|<=" for stop in _INNER_STOP.finditer(source))


def _ends_in_stop(text: str) -> bool:
    return bool(_FINAL_STOP.search(text[-40:]))


def _word_before(text: str, offset: int) -> str:
    """The letters, digits and dots before `offset`, or the last 20 of them."""
    offset %= len(text)
    match = _LAST_WORD.search(text[max(offset - 20, 0) : offset])
    assert match is not None
    return match[0]


def _stripped(text: str, span: Span) -> Span:
    content = text[span.start : span.end]
    start = span.end - len(content.lstrip())
    return Span(start, start + len(content.strip()))
