"""What a model answers to a text, and the warnings for an answer that may lack some of it."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import asdict

log = logging.getLogger(__name__)


class Prediction(NamedTuple):
    """An output, and the product of its tokens' probabilities, end-of-sequence included."""

    output: str
    probability: float


class Mark(Struct, frozen=True):
    """Something that an output does to its source, and that no training target did."""

    kind: str
    """As in `lost_word`. It holds none of the text."""
    reason: str
    """In plain words, which may quote the text."""


class SentenceAnswer(Struct, frozen=True, kw_only=True):
    """The answer to `source[start:end]`: a sentence, or all of a source that is answered whole."""

    start: int
    end: int
    output: str
    probability: float
    cut: bool
    """The output reached the length limit, and its probability is 0."""
    too_long: bool
    """The sentence is far longer than any training source, so the output may lack parts of it."""
    marks: tuple[Mark, ...] = ()


class Answer(Struct, frozen=True, kw_only=True):
    """The answer to one input."""

    place: str
    """As in `notes.jsonl, line 3` or `input 3`."""
    source: str
    n_best: tuple[Prediction, ...]
    """The most probable first. A probability is the product of the sentences' probabilities."""
    sentences: tuple[SentenceAnswer, ...]

    @property
    def output(self) -> str:
        return self.n_best[0].output

    @property
    def probability(self) -> float:
        return self.n_best[0].probability

    @property
    def cut(self) -> bool:
        return any(sentence.cut for sentence in self.sentences)

    @property
    def too_long(self) -> bool:
        return any(sentence.too_long for sentence in self.sentences)

    @property
    def marks(self) -> tuple[Mark, ...]:
        return tuple(mark for sentence in self.sentences for mark in sentence.marks)

    def as_record(self) -> dict[str, Any]:
        """What `predict --json` prints of it, in plain types."""
        return {
            "source": self.source,
            "output": self.output,
            "probability": self.probability,
            "cut": self.cut,
            "too_long": self.too_long,
            "marks": [asdict(mark) for mark in self.marks],
            "sentences": [
                asdict(sentence) | {"marks": [asdict(mark) for mark in sentence.marks]}
                for sentence in self.sentences
            ],
        }


def warn_of_losses(answers: Sequence[Answer]) -> None:
    """Name each input whose output may lack some of its text."""
    for answer in answers:
        if answer.cut:
            log.warning(
                "Warning: the output of %s was cut at the length limit (--max-tokens).",
                answer.place,
            )
        if too_long := [sentence for sentence in answer.sentences if sentence.too_long]:
            log.warning(
                "Warning: the output of %s may lack text: characters %d to %d are far longer than "
                "any training source.%s Check that output, and train on sentences of that length.",
                answer.place,
                too_long[0].start,
                too_long[0].end,
                f" So are {len(too_long) - 1} more pieces." if len(too_long) > 1 else "",
            )
