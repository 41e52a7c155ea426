"""`predict`: a model's output for each line or CoNLL-U sentence of a file."""

import re
from collections.abc import Iterator, Mapping

from msgspec.structs import asdict

import step_datagen
import treeops
from step_datagen.storage.text_files import read_text
from step_trainer.model.model import Model
from step_trainer.settings import DecodeSettings

_CONLLU_WORD = re.compile(r"^\d+\t(?:[^\t\n]*\t){5}", re.MULTILINE)


def predict_file(
    model: Model, file: str, rules: Mapping[str, str], settings: DecodeSettings, split_words: bool
) -> Iterator[str]:
    """One line of output for each input. A blank line stays blank."""
    lines = _input_lines(file, split_words)
    outputs = iter(model.predict([line for line in lines if line], rules, **asdict(settings)))
    for line in lines:
        yield next(outputs).replace("\n", "&#10;").replace("\r", "&#13;") if line else ""


def _input_lines(file: str, split_words: bool) -> list[str]:
    text = read_text(file)
    if _CONLLU_WORD.search(text):
        name = "standard input" if file == "-" else file
        return [" ".join(tree.forms) for tree in treeops.parse_conllu(text, name)]
    lines = [line.strip() for line in text.removesuffix("\n").split("\n")] if text else []
    return [" ".join(step_datagen.split_words(line)) for line in lines] if split_words else lines
