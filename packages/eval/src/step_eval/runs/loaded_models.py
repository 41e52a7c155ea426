"""The models that a worker's runs start from, kept in the host's memory between runs."""

import step_trainer
from step_datagen import StepError
from step_eval.runs.model_identity import identify
from step_eval.runs.records import ModelIdentity
from step_trainer import Model

_MOST_PARAMETERS = 1_000_000_000
"""4 GB: four models of t5-base's size."""


class LoadedModels:
    """Runs may share a model, since `finetune` trains a copy."""

    def __init__(self) -> None:
        self._kept: dict[ModelIdentity, Model] = {}

    def get(self, identity: ModelIdentity) -> Model:
        """The model on the CPU, with the weights that it had when the grid was planned."""
        if identity not in self._kept:
            parameters = sum(kept.parameters for kept in self._kept) + identity.parameters
            if parameters > _MOST_PARAMETERS:
                self._kept.clear()
            self._kept[identity] = _load_unchanged(identity)
        return self._kept[identity]


def _load_unchanged(identity: ModelIdentity) -> Model:
    model = step_trainer.load(identity.source, device="cpu")
    if identify(identity.name, identity.source, model) != identity:
        raise StepError(
            f"{identity.source} has changed since this command started. "
            "Evaluate a copy of a checkpoint, not a folder that is still being trained."
        )
    return model
