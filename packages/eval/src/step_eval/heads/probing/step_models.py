"""Which models an analysis takes, and whether look-up heads belong to a model."""

import hashlib
import logging
import os
from pathlib import Path

import step_trainer
from step_datagen import StepError
from step_eval.heads.results import FindResult
from step_eval.runs.records import MODEL_FOLDER, RECORD_FILE
from step_trainer import Model

log = logging.getLogger(__name__)


def name_of(source: str | os.PathLike[str]) -> str:
    path = Path(os.path.abspath(source))
    # Every model that `step-eval run` keeps has the same name, under TASK/MODEL/DRAW.
    of_a_run = path.name == MODEL_FOLDER and (path.parent / RECORD_FILE).is_file()
    return "/".join(path.parts[-4:-1]) if of_a_run else path.name


def load_step_model(source: str | os.PathLike[str], device: str) -> Model:
    model = step_trainer.load(source, device)
    if model.card.kind != "step":
        raise StepError(
            f"{source} is a {model.card.kind} model, which has no prefix to attend to. "
            "Name a model that was pre-trained with the step objective."
        )
    if not model.card.relations:
        raise StepError(f"{source} has no rule embeddings: the published checkpoint holds none.")
    return model


def load_for_rules(source: str | os.PathLike[str], device: str) -> Model:
    """The model, taking rules. A fine-tuned one gets them in the place of its tuned prefix."""
    model = load_step_model(source, device)
    if model.prefix is not None:
        log.info("%s is fine-tuned: it gets the rules in the place of its tuned prefix.", source)
        model.prefix = None
    return model


def lineage_of(model: Model) -> str:
    """Shared by a checkpoint and all models fine-tuned from it, which keep its rule embeddings."""
    assert model.relation_embeddings is not None
    return hashlib.sha256(model.relation_embeddings.detach().cpu().numpy().data).hexdigest()[:16]


def require_same_lineage(found: FindResult, model: Model, source: str | os.PathLike[str]) -> None:
    if found.lineage != lineage_of(model):
        raise StepError(
            f"The look-up heads were found in {found.model}, and {source} is neither that "
            "checkpoint nor fine-tuned from it. Run step-eval heads find on this model."
        )
