"""What a text's signs tell of its sentences: stops, abbreviations and the markers of lists."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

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
LIST_MARKER = re.compile(
    r"""(?: (?: [-*+>\u2013\u2014\u2022\u2023\u2043\u25aa\u25cf\u25e6\u00b7] | >+ | \#{1,6}
              | \d{1,2}(?:\.\d{1,2})*[.)] | \(?[a-z]\) | \(\d{1,2}\) | \[[ xX]\] ) \s+ (?=\S)
          | \u2022 (?=\w) ){1,4}""",
    re.VERBOSE,
)
_OPENING_SIGNS = "\"'(\u2018\u201c"
_FIELD_SEPARATORS = ("|", "<", "=")
_NO_OPENING = (*_FIELD_SEPARATORS, *",;:/\\)]}")
"""No sentence starts with one of these."""
_NEARBY = 24
"""So many characters are read before a stop. Reading more could take quadratic time."""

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


class Stop(NamedTuple):
    next_start: int
    is_sure: bool
    """Whether it ends a sentence whatever the parser says."""


def inner_stops(passage: str, is_punctuated: bool = True) -> Iterator[Stop]:
    """The stops inside a passage that may end a sentence.

    Where the writer sets no full stops, an abbreviation's dot is none either.
    """
    marker = LIST_MARKER.match(passage)
    for match in _INNER_STOP.finditer(passage):
        if marker and match.end() <= marker.end():  # As in `1. Stir.`
            continue
        verdict = _judge_stop(passage, match, is_punctuated)
        if verdict != "no":
            yield Stop(match.end(), is_sure=verdict == "yes")
            marker = LIST_MARKER.match(passage, match.end())


def _judge_stop(
    passage: str, stop: re.Match[str], is_punctuated: bool
) -> Literal["yes", "no", "ask the parser"]:
    """Whether a sentence ends here."""
    following = passage[stop.end()]
    word = _word_before(passage, stop.start()) if stop["stop"] == "." else ""
    if following in _NO_OPENING or _LEADING_ABBREVIATION.fullmatch(word):
        return "no"
    if _OPENING_WORD.match(passage, stop.end()):
        return "yes"
    may_open = following.isupper() or following in _OPENING_SIGNS
    if _ABBREVIATION.fullmatch(word):
        return "ask the parser" if may_open and is_punctuated else "no"
    if LIST_MARKER.match(passage, stop.end()):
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


def ends_in_stop(text: str) -> bool:
    return bool(_FINAL_STOP.search(text[-_NEARBY:])) and not _ends_in_leading_abbreviation(text)


def may_start_without_stop(passage: str, offset: int) -> bool:
    """Whether a word starts here that no sign ties to what stands before it."""
    if not (passage[offset - 1].isspace() and passage[offset].isalnum()):
        return False
    before = passage[max(offset - _NEARBY, 0) : offset].rstrip()
    if before.endswith(_FIELD_SEPARATORS) or _ends_in_leading_abbreviation(before):
        return False
    return not LIST_MARKER.fullmatch(passage, 0, offset)


def has_fields(source: str) -> bool:
    """Whether a separator follows a sentence, as between a question and its answer."""
    return any(source[stop.end()] in _FIELD_SEPARATORS for stop in _INNER_STOP.finditer(source))


def _ends_in_leading_abbreviation(text: str) -> bool:
    word = _word_before(text, len(text) - 1) if text.endswith(".") else ""
    return bool(_LEADING_ABBREVIATION.fullmatch(word))


def _word_before(text: str, offset: int) -> str:
    """The letters, digits and dots before `offset`."""
    match = _LAST_WORD.search(text[max(offset - _NEARBY, 0) : offset])
    assert match is not None
    return match[0]
