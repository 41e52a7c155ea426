"""Which model a run starts from: its label, and a fingerprint of its weights."""

import os
from pathlib import Path

from step_datagen import StepError
from step_eval.runs.records import ModelIdentity
from step_eval.runs.training_logs import read_training_cost
from step_trainer import Model
from step_trainer.hub.names import names_bundled


def label_models(arguments: list[str]) -> dict[str, str]:
    """Label to name or path, from `LABEL=PATH`, or from a bare `PATH` and its last part."""
    sources: dict[str, str] = {}
    for argument in arguments:
        label, labelled, source = argument.partition("=")
        if not labelled or os.path.exists(argument):
            label, source = Path(os.path.abspath(argument)).name, argument
        if not label.strip(". ") or not source:
            raise StepError(f"--model {argument} lacks a label or a model. Write LABEL=PATH.")
        if label in sources:
            raise StepError(f"Two models are labelled {label}. Tell them apart with LABEL=PATH.")
        is_folder = os.path.exists(source) and not names_bundled(source)
        sources[label] = os.path.abspath(source) if is_folder else source
    return sources


def identify(label: str, source: str, model: Model) -> ModelIdentity:
    """`model` is what `source` holds."""
    parameters = sum(parameter.numel() for parameter in model.network.parameters())
    cost = read_training_cost(Path(source))
    return ModelIdentity(label, source, model.card.kind, model.fingerprint(), parameters, cost)
