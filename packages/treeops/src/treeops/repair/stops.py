"""The full stop of an abbreviation, which at the end of a sentence is the sentence's too."""

import re
from collections.abc import Sequence

from treeops.output_words import OutputWord

_ABBREVIATION = re.compile(r"(?:[^\W\d_]+\.)+")
_WITHOUT_ITS_STOP = re.compile(r"(?:[^\W\d_]{1,2}\.)+[^\W\d_]|etc|Inc|Ltd|Corp|Co|Jr|Sr")
_CLOSING = set("\"'”’»)]")


def mended(
    words: Sequence[OutputWord], source: Sequence[OutputWord], is_sentence: bool
) -> list[OutputWord]:
    """With one stop where `U.S.` has come to the end, and with two where it has left it."""
    kept, last = list(words), _last_position(words)
    _give_back_stop(words, source)
    end, before = words[last], words[last - 1] if last else None
    if end.form == "." and before is not None and _ABBREVIATION.fullmatch(before.form):
        is_as_written = end.still_follows(before) and end.joined_left is not None
        if not is_as_written and end.head is not None and all(w.head is not end for w in words):
            del kept[last]
    elif is_sentence and _has_lost_its_stop(end, source):
        root = next((word for word in words if word.id and word.head is None), None)
        kept.append(OutputWord(".", upos="PUNCT" if end.upos != "_" else "_", head=root))
    return kept


def _last_position(words: Sequence[OutputWord]) -> int:
    """Before any closing quotes and brackets."""
    return next((n for n in reversed(range(len(words))) if words[n].form not in _CLOSING), 0)


def _give_back_stop(words: Sequence[OutputWord], source: Sequence[OutputWord]) -> None:
    """Treebanks split a final `U.S.` into `U.S` and the sentence's stop."""
    stop, word = source[-1], source[-1].previous
    is_split = stop.form == "." and stop.joined_left
    if is_split and word and word in words and _WITHOUT_ITS_STOP.fullmatch(word.form):
        following = words[words.index(word) + 1 :][:1]
        if [each.form for each in following] != ["."]:
            word.respell(word.form + ".")


def _has_lost_its_stop(end: OutputWord, source: Sequence[OutputWord]) -> bool:
    former = source[-1]
    had_stop = _ABBREVIATION.fullmatch(former.source_spelling) and former.joined_left is not None
    return bool(had_stop) and end is not former and end.form[-1].isalnum()
