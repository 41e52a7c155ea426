"""Pre-train, fine-tune and run T5 on syntactic transformations.

Importing this package loads no torch; `load`, `pretrain`, `finetune` and `Model` do.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from step_trainer.card import ModelCard, read_card
from step_trainer.pair_files import read_pairs
from step_trainer.settings import FinetuneSettings, PairFormat, PretrainSettings, RunSettings
from step_trainer.text_codec import TextCodec

if TYPE_CHECKING:
    from step_trainer.finetuning import finetune
    from step_trainer.model import Model, load
    from step_trainer.pretraining import pretrain

__all__ = [
    "FinetuneSettings",
    "Model",
    "ModelCard",
    "PairFormat",
    "PretrainSettings",
    "RunSettings",
    "TextCodec",
    "finetune",
    "load",
    "pretrain",
    "read_card",
    "read_pairs",
]

_NEED_TORCH = {
    "Model": "model",
    "load": "model",
    "finetune": "finetuning",
    "pretrain": "pretraining",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _NEED_TORCH:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_NEED_TORCH[name]}"), name)
