"""Lemmas from a word's ending and its tag."""

from collections.abc import Container, Mapping

from step_datagen.parsers.embedded.features import typewritten

LONGEST_ENDING = 5

Edit = tuple[int, str]
"""How many characters to cut from the end, and what to put there."""


class Lemmatizer:
    def __init__(
        self,
        edits: Mapping[str, Mapping[str, Edit]],
        exceptions: Mapping[str, Mapping[str, str]],
        known_words: Container[str],
    ) -> None:
        """`edits` are by tag and ending, `exceptions` by tag and lower-case word."""
        self._edits = edits
        self._exceptions = exceptions
        self._known_words = known_words

    def lemma(self, form: str, tag: str) -> str:
        """Never empty, and never `_` for another form."""
        lemma = self._lemma(form, tag)
        return form if lemma in ("", "_") else lemma

    def _lemma(self, form: str, tag: str) -> str:
        lower = (form if form.isascii() else typewritten(form)).lower()
        if exception := self._exceptions[tag].get(lower):
            return exception
        word = form if tag.startswith("PROPN") else form.lower()
        if not self._edits[tag]:
            return word
        candidates = []  # What each known ending suggests, the longest first.
        for length in range(min(len(word) - 1, LONGEST_ENDING), 0, -1):
            if edit := self._edits[tag].get(word[-length:].lower()):
                cut, addition = edit
                candidates.append(word[: len(word) - cut] + addition)
        known = [candidate for candidate in candidates if candidate.lower() in self._known_words]
        return (known or candidates or [word])[0]
