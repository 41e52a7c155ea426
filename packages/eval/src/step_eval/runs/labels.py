"""The names under which a command's models stand in folders and tables."""

import os
from pathlib import Path

from step_datagen import StepError
from step_trainer import names_bundled


def label_models(arguments: list[str]) -> dict[str, str]:
    """Label to name or path, from `LABEL=PATH`, or from a bare `PATH` and its last part."""
    sources: dict[str, str] = {}
    for argument in arguments:
        if has_label(argument):
            label, _, source = argument.partition("=")
        else:
            label = Path(os.path.abspath(argument)).name
            source = argument
        if not label.strip(". ") or not source:
            raise StepError(f"--model {argument} lacks a label or a model. Write LABEL=PATH.")
        if label in sources:
            raise StepError(f"Two models are labelled {label}. Tell them apart with LABEL=PATH.")
        is_folder = os.path.exists(source) and not names_bundled(source)
        sources[label] = os.path.abspath(source) if is_folder else source
    return sources


def has_label(argument: str) -> bool:
    return "=" in argument and not os.path.exists(argument)
