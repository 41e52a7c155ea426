"""From an export for transformers to one for CTranslate2, by that library's own converter."""

import importlib
import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from step_datagen import StepError
from step_trainer.exports.tokenizer import copy_without_special_tokens

_LARGEST_CODE = 127
_LARGEST_PAIR = 127
"""Without VNNI, a CPU multiplies two neighbouring weights by inputs of up to 255, and adds the
products in 16 bits. So the two may come to 128 at most, of which rounding can add 1."""

_LAYER_NORMS = {
    "bart": {"normalize_before": False, "normalize_embedding": True},
    "mbart": {"normalize_before": True, "normalize_embedding": True},
    "pegasus": {"normalize_before": True, "normalize_embedding": False},
}
"""The converter reads these from a config. transformers has them in its code, and stores none."""


def require_ctranslate2() -> None:
    try:
        importlib.import_module("ctranslate2")
    except ImportError:
        raise StepError("this format needs CTranslate2: pip install ctranslate2") from None


def convert(stock: Path, out: Path, in_int8: bool) -> None:
    """Add to the folder `out` the files that CTranslate2 needs, for the export in `stock`."""
    converted = out / "converted"
    try:
        _converter(stock, in_int8).convert(str(converted))
    except (ValueError, KeyError, AttributeError, NotImplementedError) as error:
        reason = str(error).partition(" (")[0]
        raise StepError(
            f"CTranslate2 cannot convert this model ({reason}). Use --format transformers."
        ) from None
    for file in list(converted.iterdir()):
        file.rename(out / file.name)
    converted.rmdir()
    copy_without_special_tokens(stock / "tokenizer.json", out / "tokenizer.json")
    config = json.loads((out / "config.json").read_bytes())
    (out / "config.json").write_text(json.dumps(config | {"step_export": "ctranslate2"}, indent=2))


def round_to_int8(matrix: NDArray[np.float32]) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """The codes, and each row's scale: the largest at which no processor's sums overflow."""
    pair_sums = matrix[:, 0:-1:2] + matrix[:, 1::2]
    largest_weight = np.abs(matrix).max(axis=1)
    largest_pair = np.abs(pair_sums).max(axis=1, initial=0)
    units = np.maximum(largest_weight / _LARGEST_CODE, largest_pair / _LARGEST_PAIR)
    scales = 1 / units.clip(min=1e-14)
    return np.rint(matrix * scales[:, None]).astype(np.int8), scales


def _converter(stock: Path, in_int8: bool) -> Any:
    from ctranslate2.converters import TransformersConverter
    from ctranslate2.specs.model_spec import visit_spec

    class Converter(TransformersConverter):  # type: ignore[misc]
        def load_model(self, *arguments: Any, **options: Any) -> Any:
            model = super().load_model(*arguments, **options)
            self.config = model.config
            self.config.update(_LAYER_NORMS.get(self.config.model_type, {}))
            return model

        def load_tokenizer(self, *arguments: Any, **options: Any) -> Any:
            self.tokenizer = super().load_tokenizer(*arguments, **options)
            return self.tokenizer

        def _load(self) -> Any:
            spec = super()._load()
            if self.config.is_encoder_decoder:
                # For mBART and Pegasus, the converter assumes a start token of its own.
                start = self.config.decoder_start_token_id
                spec.config.decoder_start_token = self.tokenizer.convert_ids_to_tokens(start)
            if in_int8:
                visit_spec(spec, _quantize)
            return spec

    return Converter(str(stock))


def _quantize(layer: Any, name: str, value: Any) -> None:
    if name.endswith("/weight") and hasattr(layer, "weight_scale"):
        layer.weight, layer.weight_scale = round_to_int8(value.detach().numpy())
