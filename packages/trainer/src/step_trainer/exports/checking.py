"""How many of an export's outputs are those of `predict`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from step_datagen import StepError
from step_trainer.data.pairs import clean_text
from step_trainer.decoding.answers import Answer
from step_trainer.decoding.documents import sentence_spans
from step_trainer.exports.folder import Format
from step_trainer.exports.snippet import Decoding, run_snippet
from step_trainer.model import Model

LEAST_PERCENT = 90
_SENTENCES_FILE = Path(__file__).with_name("sentences.txt")


class Agreement(NamedTuple):
    """So many of an export's outputs are `equal` to those of `predict`."""

    equal: int
    total: int

    @property
    def is_enough(self) -> bool:
        return 100 * self.equal >= LEAST_PERCENT * self.total

    def __str__(self) -> str:
        return f"{self.equal} of {self.total} outputs equal predict's"


class Check(NamedTuple):
    """Inputs, with what `predict` gives for each as a whole."""

    sources: Sequence[str]
    expected: Sequence[str]
    max_tokens: int
    """Outputs are compared up to this length, so that a model which loops takes little time."""

    def run(self, folder: Path, format: Format, decoding: Decoding) -> Agreement:
        ceiling = min(decoding.ceiling or self.max_tokens, self.max_tokens)
        decoding = decoding._replace(ceiling=ceiling)
        outputs = run_snippet(folder, format, decoding, self.sources)
        equal = sum(ours == theirs for ours, theirs in zip(outputs, self.expected, strict=True))
        return Agreement(equal, len(outputs))


def prepare_check(
    model: Model,
    rules: Mapping[str, str],
    sources: Sequence[str] | None,
    added_positions: int,
    export_limit: int,
) -> Check:
    """A check on `sources`, split as `predict` splits them, or else on our own sentences.

    An export puts `added_positions` before each input, and writes up to `export_limit` tokens.
    """
    backbone = model.backbone()

    def positions(source: str) -> int:
        return added_positions + len(model.encode(clean_text(source), "an input of the check"))

    if sources and model.card.by_sentence:
        spans = zip(sources, sentence_spans(sources, model.card), strict=True)
        sources = [source[start:end] for source, its_spans in spans for start, end in its_spans]
    elif sources:
        # A blank input never reaches the model, and would only raise the share that agrees.
        sources = [source for source in sources if source.strip()]
    else:
        sentences = _SENTENCES_FILE.read_text(encoding="utf-8").splitlines()
        sources = [s for s in sentences if backbone.longest_target(positions(s)) >= export_limit]
    if not sources:
        raise StepError("there is no input to check the export on. Give some with --check FILE.")
    longest = max(map(positions, sources))
    max_tokens = 2 * max(model.card.longest_target, longest)
    # With no room at all, `predict` names the input that is too long.
    max_tokens = min(max_tokens, backbone.longest_target(longest) or 1)
    answers = model.answer(sources, rules, max_tokens=max_tokens, by_sentence=False)
    answers = [answer for answer in answers if not _has_broken_bytes(answer)] or answers
    expected = [answer.output for answer in answers]
    return Check([answer.source for answer in answers], expected, max_tokens)


def _has_broken_bytes(answer: Answer) -> bool:
    """A model can write bytes that are no text, and each library shows those in its own way."""
    return "\ufffd" in answer.output and "\ufffd" not in answer.source
