from .checking import check
from .errors import StepError
from .formats.instances import Instance, Instances
from .formats.trees import Trees, read_trees
from .generation import generate
from .inspection.verification import verify
from .parsers.embedded.back_end import EMBEDDED_PIPELINE
from .parsing import parse
from .settings import GenerateSettings, ParseSettings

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
