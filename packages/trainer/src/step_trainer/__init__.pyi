from .finetuning import finetune
from .loading import load
from .model import Model
from .pair_files import read_pairs
from .pretraining import pretrain
from .settings import FinetuneSettings, PairFormat, PretrainSettings, RunSettings

__all__ = [
    "FinetuneSettings",
    "Model",
    "PairFormat",
    "PretrainSettings",
    "RunSettings",
    "finetune",
    "load",
    "pretrain",
    "read_pairs",
]
