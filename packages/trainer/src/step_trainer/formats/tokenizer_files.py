"""A model's tokenizer, with the files that a model which is trained from it must store."""

import copy
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from step_datagen import StepError, TextEncoder, find_file
from step_datagen.storage import decode_json

_PATH_SETTINGS = (
    "name_or_path",
    "_name_or_path",
    "special_tokens_map_file",
    "tokenizer_file",
    "vocab_file",
    "merges_file",
)
"""Some versions of transformers store in these where a tokenizer once lay. None reads them."""

_last_encoder: list[tuple[dict[str, bytes], TextEncoder]] = []


def load_with_files(location: str) -> tuple[TextEncoder, dict[str, bytes]]:
    """The encoder, and the files to store by their names."""
    paths = find_files(location, "tokenizer.json", "tokenizer_config.json", "spiece.model")
    if "tokenizer.json" not in paths and "spiece.model" not in paths:
        paths |= find_files(location, "vocab.json", "merges.txt")
    files = {name: path.read_bytes() for name, path in paths.items()}
    encoder = _encoder_of(location, files)
    path = Path(location, "tokenizer_config.json")
    stored = decode_json(files.get(path.name, b"{}"), dict[str, Any], path)
    settings = {name: value for name, value in stored.items() if name not in _PATH_SETTINGS}
    settings["eos_token"] = encoder.vocabulary.pieces[encoder.eos_id]
    # The clean-up would turn `cat .` into `cat.` for whoever decodes with transformers.
    settings["clean_up_tokenization_spaces"] = False
    return encoder, files | {path.name: msgspec.json.encode(settings)}


def _encoder_of(location: str, files: dict[str, bytes]) -> TextEncoder:
    """Building one takes 0.4 s, and models that are loaded in turn mostly have the same."""
    known = [encoder for its_files, encoder in _last_encoder if its_files == files]
    encoder = copy.copy(known[0]) if known else TextEncoder(location)
    encoder.name = location
    _last_encoder[:] = [(files, encoder)]
    return encoder


def find_files(location: str, *names: str) -> dict[str, Path]:
    """Those of the named files that the folder, or the model on the Hub, has."""
    found = {}
    for name in names:
        with suppress(StepError):
            found[name] = find_file(location, name)
    return found
