"""A model's tokenizer, with the files that a model which is trained from it must store."""

import copy
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from step_datagen import StepError, TextEncoder, find_file
from step_datagen.storage import decode_json

_last_encoder: list[tuple[dict[str, bytes], TextEncoder]] = []


def load_with_files(place: str) -> tuple[TextEncoder, dict[str, bytes]]:
    """Building an encoder takes 0.4 s, and models that are loaded in turn mostly have the same."""
    paths = find_files(place, "tokenizer.json", "tokenizer_config.json", "spiece.model")
    if not paths.keys() & {"tokenizer.json", "spiece.model"}:
        paths |= find_files(place, "vocab.json", "merges.txt")
    files = {name: path.read_bytes() for name, path in paths.items()}
    same = [encoder for known, encoder in _last_encoder if known == files]
    encoder = copy.copy(same[0]) if same else TextEncoder(place)
    encoder.name = place
    _last_encoder[:] = [(files, encoder)]
    path = Path(place, "tokenizer_config.json")
    settings = decode_json(files.get(path.name, b"{}"), dict[str, Any], path)
    settings["eos_token"] = encoder.vocabulary.pieces[encoder.eos_id]
    # The clean-up would turn `cat .` into `cat.` for whoever decodes with transformers.
    settings["clean_up_tokenization_spaces"] = False
    return encoder, files | {path.name: msgspec.json.encode(settings)}


def find_files(place: str, *names: str) -> dict[str, Path]:
    """Those of the named files that the folder, or the model on the Hub, has."""
    found = {}
    for name in names:
        with suppress(StepError):
            found[name] = find_file(place, name)
    return found
