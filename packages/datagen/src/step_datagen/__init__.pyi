from .checking import check
from .corpus.streams import Documents
from .errors import StepError
from .formats.dataset import InstanceDataset
from .formats.instances import Instance, Instances
from .formats.trees import Trees
from .generation import generate
from .inspection.verification import verify
from .objectives.splits import split_of
from .parser_training import train_parser
from .parsers.embedded.back_end import EMBEDDED_PIPELINE
from .parsers.embedded.tokenizer import split_words
from .parsers.training.settings import TrainParserSettings
from .parsing import parse
from .reading import read_trees
from .sentences import Sentences
from .settings import GenerateSettings, ParseSettings
from .tokens.text_encoder import TextEncoder

__all__ = [
    "EMBEDDED_PIPELINE",
    "Documents",
    "GenerateSettings",
    "Instance",
    "InstanceDataset",
    "Instances",
    "ParseSettings",
    "Sentences",
    "StepError",
    "TextEncoder",
    "TrainParserSettings",
    "Trees",
    "check",
    "generate",
    "parse",
    "read_trees",
    "split_of",
    "split_words",
    "train_parser",
    "verify",
]
