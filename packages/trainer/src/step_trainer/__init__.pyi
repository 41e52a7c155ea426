from .data.pair_files import read_pairs
from .exporting import export
from .finetuning import finetune
from .model.loading import load
from .model.model import Model
from .pretraining import pretrain
from .settings import FinetuneSettings, PairFormat, PretrainSettings, RunSettings

__all__ = [
    "FinetuneSettings",
    "Model",
    "PairFormat",
    "PretrainSettings",
    "RunSettings",
    "export",
    "finetune",
    "load",
    "pretrain",
    "read_pairs",
]
