"""Parse text into trees, turn trees into STEP's pre-training instances, and read both."""

from importlib import import_module
from typing import TYPE_CHECKING

from step_datagen.errors import StepError

if TYPE_CHECKING:
    from step_datagen.generation import generate
    from step_datagen.instances import Instance, Instances
    from step_datagen.parsing import parse
    from step_datagen.settings import GenerateSettings, ParseSettings
    from step_datagen.tokenizer import Tokenizer
    from step_datagen.trees import Trees, read_trees
    from step_datagen.verification import verify

__all__ = [
    "GenerateSettings",
    "Instance",
    "Instances",
    "ParseSettings",
    "StepError",
    "Tokenizer",
    "Trees",
    "generate",
    "parse",
    "read_trees",
    "verify",
]

# Loaded on first use, so that `--help` waits for none of them.
_HOMES = {
    "GenerateSettings": "settings",
    "Instance": "instances",
    "Instances": "instances",
    "ParseSettings": "settings",
    "Tokenizer": "tokenizer",
    "Trees": "trees",
    "generate": "generation",
    "parse": "parsing",
    "read_trees": "trees",
    "verify": "verification",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
