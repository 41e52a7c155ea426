from .checking import check
from .errors import StepError
from .formats.instances import Instance, Instances
from .formats.trees import Trees
from .generation import generate
from .inspection.verification import verify
from .objectives.splits import split_of
from .parsers.embedded.back_end import EMBEDDED_PIPELINE
from .parsers.embedded.tokenizer import split_words
from .parsing import parse
from .reading import read_trees
from .sentences import Sentences
from .settings import GenerateSettings, ParseSettings
from .tokens.text_encoder import TextEncoder

__all__ = [
    "EMBEDDED_PIPELINE",
    "GenerateSettings",
    "Instance",
    "Instances",
    "ParseSettings",
    "Sentences",
    "StepError",
    "TextEncoder",
    "Trees",
    "check",
    "generate",
    "parse",
    "read_trees",
    "split_of",
    "split_words",
    "verify",
]
