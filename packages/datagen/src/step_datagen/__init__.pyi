from .checking import check
from .errors import StepError
from .generation import generate
from .instances import Instance, Instances
from .parsers.embedded.back_end import EMBEDDED_PIPELINE
from .parsing import parse
from .settings import GenerateSettings, ParseSettings
from .trees import Trees, read_trees
from .verification import verify

__all__ = [
    "EMBEDDED_PIPELINE",
    "GenerateSettings",
    "Instance",
    "Instances",
    "ParseSettings",
    "StepError",
    "Trees",
    "check",
    "generate",
    "parse",
    "read_trees",
    "verify",
]
