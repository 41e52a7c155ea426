"""The code that an export's card shows. The check runs that very code."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from step_datagen.console import with_progress
from step_trainer.exports.folder import Format, runtime_of

_BATCH_SIZE = 16


class Decoding(NamedTuple):
    """What a runtime must know to decode as `predict` does."""

    is_seq2seq: bool
    max_tokens: int
    """The most tokens of a short input's output, without the forced one."""
    ceiling: int | None
    """The most of a long input's, if the model has a limit."""
    forced_token: str | None
    """The token with which every output starts, as BART's do."""

    @property
    def max_steps(self) -> int:
        return self.steps_for(self.max_tokens)

    def steps_for(self, tokens: int) -> int:
        return tokens + 1 if self.forced_token else tokens


def snippet(folder: str, format: Format, decoding: Decoding) -> str:
    """Python that loads the export in `folder`, and defines `predict(texts)`."""
    template = Path(__file__).with_name("snippet.jinja").read_text(encoding="utf-8")
    # Every text goes in as a literal, so none can become code.
    code: str = jinja2.Template(template, trim_blocks=True).render(
        runtime=runtime_of(format),
        folder=repr(folder),
        is_seq2seq=decoding.is_seq2seq,
        forced_token=repr(decoding.forced_token) if decoding.forced_token else None,
        max_tokens=decoding.max_steps,
        ceiling=decoding.steps_for(decoding.ceiling) if decoding.ceiling else None,
    )
    return code


def run_snippet(
    folder: Path, format: Format, decoding: Decoding, texts: Sequence[str]
) -> list[str]:
    """The export's output for each text."""
    defined: dict[str, Any] = {}
    exec(snippet(str(folder), format, decoding), defined)
    batches = [texts[start : start + _BATCH_SIZE] for start in range(0, len(texts), _BATCH_SIZE)]
    outputs = []
    for batch in with_progress(batches, "check", "batch", len(batches)):
        outputs += defined["predict"](batch)
    defined.clear()  # Its functions refer to it, which would keep the model and its files open.
    return outputs
