"""Splits English text into words the way UD English-EWT does."""

import re

from step_datagen.parsers.characters import graphemes, without_invisible

# A longer run without a space is no language. It stays whole, which keeps the time linear.
_LONGEST_SPLIT = 200

# Each of these is a list of alternatives, inside a pattern that ignores whitespace.
_ABBREVIATIONS = r"""
    Mr|Mrs|Ms|Dr|Prof|Rev|Sr|Jr|St|Mt|Ft|Gen|Col|Lt|Sgt|Capt|Gov|Sen|Rep|Reps|Inc|Corp|Co|Ltd|Bros|
    Ave|Blvd|Rd|Dept|Vol|Fig|Attn|Jan|Feb|Apr|Aug|Sep|Sept|Oct|Nov|Dec|Mon|Tue|Tues|Wed|Thu|Thur|
    Thurs|Fri|Ph\.D|etc|vs|approx|esp|ext|oz|pp
"""
_PREFIXES = """
    e|anti|arch|bi|co|counter|cross|de|eco|ex|inter|intra|macro|micro|mid|mini|mis|multi|neo|non|
    over|post|pre|pro|pseudo|psycho|quasi|re|semi|socio|sub|tri|ultra|un|vice
"""
_ENDINGS = "com|org|net|edu|gov|info|io|co|uk|ca|html?|php|pdf|docx?|xlsx?|pptx?|txt|jpe?g|gif|png"
_UNITS = r"[ap]m|[ap]\.m\.|k|m|mm|cm|km|kg|mg|g|ml|oz|lbs?|ft|mph|[kmgt]b|[kmg]hz|mins?|hrs?|yrs?"
_APOSTROPHE = "['\u2019`\u00b4]"
_CLITIC = rf"(?i:n{_APOSTROPHE}t|{_APOSTROPHE}(?:s|m|d|ll|re|ve))(?!\w)"

_WORD = re.compile(
    rf"""
      (?i:https?://|www\.|mailto:) [^<>"\u201d]* [\w/=#]
    | \w[\w.+-]* @ \w(?:[\w.-]*\w)? | ^@\w+
    | \w[\w.-]* \.(?i:{_ENDINGS}) (?!\w) (?:/[\w/.%?=&-]*[\w/])?
    | (?:{_ABBREVIATIONS}) \.(?!\.\.)
    | [A-Za-z] (?:\.[A-Za-z])+ (?!\w) (?:\.(?!\.\.))?
    | [A-HJ-Z] \.$
    | {_CLITIC}
    | (?:\d{{3}}-)? \d{{3}}-\d{{4}} (?!\d) | \d+-\d+-\d+ | \d{{1,2}}/\d+ (?:/\d+)?
    | \d+ (?:[.,:]\d+)* (?=(?i:{_UNITS})(?!\w))
    | \d+ (?:[.,:]\d+)+ | ^\.\d+ | \d*0 {_APOSTROPHE}s (?!\w) | ^{_APOSTROPHE} \d\d s? (?!\w)
    | (?i: b/c | w/o | w/ ) (?!\w)
    | (?i: can(?=not\b) | (?:gon|wan)(?=na\b) | got(?=ta\b) | i(?=(?:m|ve)\b)
         | (?:that|what|there)(?=s\b) | (?:you|they)(?=re\b)
         | (?:do|does|did|is|was|are|ca|wo|could|would|should|have|has|ai)(?=nt\b) )
    | (?i:(?:{_PREFIXES})-)?
      \w (?: (?!{_CLITIC}) (?:\w | {_APOSTROPHE}(?=\w) | &(?=[A-Z](?![a-z]))) )*
    | [:;=]-?[()DP] (?!\w)
    | [.!?\u2026]+
    | (?P<repeated>[-*=_+~#<>$'\u2018\u2019]) (?P=repeated)*
    | .
    """,
    re.VERBOSE,
)
# Any other run of letters is one word, also before a closing sign, and is spared the pattern.
_CLOSING, _LONGEST_ABBREVIATION = tuple(".,:;!?)"), len("approx")
_MAY_BE_FUSED = ("nt", "not", "na", "ta", "im", "ive", "hats", "heres", "ure", "yre")


def split_words(text: str) -> list[str]:
    """The words of `text` as UD has them: `didn't.` is `did`, `n't` and `.`."""
    return [word for run in without_invisible(text)[0].split() for word in split_run(run)]


def split_run(run: str) -> list[str]:
    """The words of a text without spaces. Joined, they are that text again."""
    if len(run) > _LONGEST_SPLIT:
        return [run]
    if not run.isascii():
        parts, bases = graphemes(run)
        return ["".join(parts[match.start() : match.end()]) for match in _WORD.finditer(bases)]
    word = run[:-1] if run.endswith(_CLOSING) else run
    may_be_abbreviated = run.endswith(".") and len(word) <= _LONGEST_ABBREVIATION
    if word.isalpha() and not (may_be_abbreviated or word.lower().endswith(_MAY_BE_FUSED)):
        return [run] if word is run else [word, run[-1]]
    return [match[0] for match in _WORD.finditer(run)]
