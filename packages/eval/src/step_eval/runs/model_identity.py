"""Which model a run starts from: its label, a fingerprint of its weights, and its cost."""

import os
from pathlib import Path

from step_datagen import StepError
from step_eval.runs.records import ModelIdentity
from step_trainer import STEPS_FILE, Model, names_bundled, read_rows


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
    # A folder's log has only its own stage, which would pass for the cost of all.
    costs = training_costs(Path(source)) if len(model.card.stages) <= 1 else {}
    cost = max(costs.values(), default=None)
    return ModelIdentity(label, source, model.card.kind, model.fingerprint(), parameters, cost)


def training_costs(folder: Path, objective: str | None = None) -> dict[int, tuple[int, float]]:
    """The instances, of one objective or all, and the seconds up to each step of a run's log."""
    if not (folder / STEPS_FILE).is_file():
        return {}
    instances, seconds = 0, 0.0
    costs = {0: (instances, seconds)}
    for row in read_rows(folder / STEPS_FILE):
        instances += row["instances"] * (objective in (None, row["objective"]))
        seconds += row["seconds"]
        costs[row["step"]] = instances, seconds
    return costs
