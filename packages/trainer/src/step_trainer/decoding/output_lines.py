"""What `predict` prints for an answer: text, or a line of JSON."""

from collections.abc import Mapping
from typing import Any

import msgspec

from step_datagen import escape_line_breaks
from step_trainer.decoding.answers import Answer


def text_lines(answer: Answer, is_wrapped: bool) -> bytes:
    """One line, unless the input was a paragraph of several."""
    lines = answer.output.split("\n") if is_wrapped else [answer.output]
    return "".join(f"{escape_line_breaks(line)}\n" for line in lines).encode()


def json_line(answer: Answer, other_keys: Mapping[str, Any], with_n_best: bool) -> bytes:
    """The answer after the `other_keys` of its input's record.

    A key of the record that the answer has too gets `input_` before its name.
    """
    ours = answer.as_record()
    if with_n_best:
        ours["n_best"] = [prediction._asdict() for prediction in answer.n_best]
    record: dict[str, Any] = {}
    for key, value in other_keys.items():
        name = key
        while name in ours or (name != key and name in other_keys):
            name = f"input_{name}"
        record[name] = value
    return msgspec.json.format(msgspec.json.encode(record | ours), indent=0) + b"\n"
