"""Commas that a change has doubled, or left without the phrase that they set off."""

from collections import Counter
from collections.abc import Iterator, Sequence

from treeops.output_words import OutputWord
from treeops.spacing import leaning

_COMMAS = {",", "，", "、", "،"}
_BREAKS = set(";:—–；：")
_STOPS = set(".!?…。！？؟")
_QUOTES = set("\"'”’»")
# The phrases that a comma can open, and those that it can close.
_ASIDES = {"acl", "advcl", "appos", "ccomp", "discourse", "dislocated", "parataxis", "vocative"}
_ADVERBIALS = {"advmod", "nmod", "obl"}
_OPENED, _CLOSED = _ASIDES | {"conj", "list"}, _ASIDES | _ADVERBIALS


def note(source: Sequence[OutputWord]) -> None:
    if any(word.form in _COMMAS for word in source):
        for comma in _stranded(source):
            comma.was_stranded = True
        for comma in _setting_off(source):
            comma.was_setting_off = True


def without_stranded(words: Sequence[OutputWord]) -> list[OutputWord]:
    if not any(word.form in _COMMAS for word in words):
        return list(words)
    setting_off, heads = set(_setting_off(words)), {word.head for word in words}

    def without(commas: set[OutputWord]) -> list[OutputWord]:
        commas = {comma for comma in commas - heads if comma.head or comma.id is None}
        return [word for word in words if word not in commas]

    idle = {w for w in words if w.was_setting_off and w.form in _COMMAS and w not in setting_off}
    stranded = {comma for comma in _stranded(without(idle)) if not comma.was_stranded}
    return without(idle | stranded) or list(words)


def _stranded(words: Sequence[OutputWord]) -> Iterator[OutputWord]:
    """The commas at either end of the sentence or of a bracket, or next to a stronger mark."""
    is_at_end = True
    for position in reversed(range(len(words))):
        word, before = words[position], words[position - 1] if position else None
        if word.form in _COMMAS:
            # In `( punct , )` an operation has put the comma on show.
            is_shown = word.id and all(w.id is None for w in words[position - 1 : position + 2 : 2])
            if (is_at_end or _opens(before)) and not (is_shown and 0 < position < len(words) - 1):
                yield word
        elif not (word.form in _QUOTES and leaning(word)[0]):
            is_at_end = set(word.form) <= _STOPS | _BREAKS or word.form in ")]}）"


def _opens(word: OutputWord | None) -> bool:
    if word is None or word.form in _COMMAS or word.form in _BREAKS:
        return True
    return _is_mark(word) and leaning(word) == (False, True)


def _setting_off(words: Sequence[OutputWord]) -> Iterator[OutputWord]:
    """The commas at the edge of an aside, a conjunct, or an adverbial that stands by itself."""
    # Gap n lies before content word n.
    content, marks = list[OutputWord](), [list[OutputWord]()]
    for word in words:
        if _is_mark(word):
            marks[-1].append(word)
        else:
            content.append(word)
            marks.append([])
    gaps, adjective_starts, adjective_ends = set(), set(), set()
    for word, (start, end) in _spans(content).items():
        relation = word.main_relation
        is_first = not start or content[start - 1].relation in ("cc", "mark")
        if relation in _CLOSED and (is_first or any(map(_opens, marks[start]))):
            gaps.add(end)
        is_enclosed = any(mark.form in _COMMAS for mark in marks[end])
        if relation in _OPENED or (relation in _ADVERBIALS and is_enclosed):
            gaps.add(start)
        if relation == "amod":
            adjective_starts.add(start)
            adjective_ends.add(end)
    for gap in gaps | (adjective_starts & adjective_ends):
        yield from (mark for mark in marks[gap] if mark.form in _COMMAS)


def _spans(words: Sequence[OutputWord]) -> dict[OutputWord, tuple[int, int]]:
    """Where each word's phrase starts and ends."""
    spans = {word: (position, position + 1) for position, word in enumerate(words)}
    waiting = Counter(word.head for word in words)
    finished = [word for word in words if not waiting[word]]
    for word in finished:
        if (head := word.head) is not None and head in spans:
            spans[head] = min(spans[head][0], spans[word][0]), max(spans[head][1], spans[word][1])
            waiting[head] -= 1
            if not waiting[head]:
                finished.append(head)
    return spans


def _is_mark(word: OutputWord) -> bool:
    return word.form in _COMMAS or word.relation == "punct"
