"""From an export for transformers to one for CTranslate2 in int8, by its own converter."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tokenizers import Tokenizer

from step_datagen import StepError
from step_trainer.exports.tokenizer import copy_without_special_tokens

_BATCH_SIZE = 32
_LARGEST_CODE = 90
"""Without VNNI, a CPU adds two products in 16 bits. Weights up to 127 would often overflow that."""


class Decoding(NamedTuple):
    """What a runtime must know to decode as `predict` does."""

    is_seq2seq: bool
    max_tokens: int
    forced: str | None
    """The token with which every output starts, as BART's do."""


def import_ctranslate2() -> Any:
    try:
        import ctranslate2
    except ImportError:
        raise StepError("--format ctranslate2 needs it: pip install ctranslate2") from None
    return ctranslate2


def convert(folder: Path) -> None:
    """Replace the files of an export for transformers."""
    stock, converted = list(folder.iterdir()), folder / "converted"
    try:
        _converter(folder).convert(str(converted))
    except (ValueError, KeyError, AttributeError, NotImplementedError) as error:
        reason = str(error).partition(" (")[0]
        raise StepError(
            f"CTranslate2 cannot convert this model ({reason}). Use --format transformers."
        ) from None
    copy_without_special_tokens(folder / "tokenizer.json", converted / "tokenizer.json")
    config = json.loads((converted / "config.json").read_bytes()) | {"step_export": "ctranslate2"}
    (converted / "config.json").write_text(json.dumps(config, indent=2))
    for file in stock:
        file.unlink()
    for file in list(converted.iterdir()):
        file.rename(folder / file.name)
    converted.rmdir()


def _converter(folder: Path) -> Any:
    """CTranslate2's, with our range for the weights."""
    from ctranslate2.converters import TransformersConverter
    from ctranslate2.specs.model_spec import visit_spec

    class Converter(TransformersConverter):  # type: ignore[misc]
        def _load(self) -> Any:
            spec = super()._load()
            visit_spec(spec, _quantize)
            return spec

    return Converter(str(folder))


def _quantize(layer: Any, name: str, value: Any) -> None:
    if name.endswith("/weight") and hasattr(layer, "weight_scale"):
        rows = value.detach().numpy()
        layer.weight_scale = _LARGEST_CODE / np.abs(rows).max(axis=1).clip(min=1e-12)
        layer.weight = np.rint(rows * layer.weight_scale[:, None]).astype(np.int8)


def run(folder: Path, texts: Sequence[str], decoding: Decoding) -> list[str]:
    """The export's outputs, by the calls that its card shows."""
    runtime, tokenizer = import_ctranslate2(), Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokens = [tokenizer.encode(text).tokens for text in texts]
    if decoding.is_seq2seq:
        results = runtime.Translator(str(folder)).translate_batch(
            tokens,
            target_prefix=[[decoding.forced]] * len(tokens) if decoding.forced else None,
            max_batch_size=_BATCH_SIZE,
            beam_size=1,
            max_input_length=0,
            max_decoding_length=decoding.max_tokens,
        )
        outputs = [result.hypotheses[0] for result in results]
    else:
        results = runtime.Generator(str(folder)).generate_batch(
            tokens,
            max_batch_size=_BATCH_SIZE,
            include_prompt_in_result=False,
            max_length=decoding.max_tokens,
        )
        outputs = [result.sequences[0] for result in results]
    ids = tokenizer.get_vocab()
    return [tokenizer.decode([ids[token] for token in output]) for output in outputs]
