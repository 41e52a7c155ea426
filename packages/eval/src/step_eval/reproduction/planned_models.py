"""The models of a scale: what each is made from, and how."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from step_datagen import GenerateSettings, StepError, WorkerSettings
from step_eval.reproduction.scale_file import ModelTable, Recipe, ScaleFile, Table, read_table
from step_trainer import PretrainSettings, RunSettings

# With a split of its own, a model would be tested on sentences that its start was trained on.
_SHARED_BY_MODELS = {"held-out", "workers", "ray-address", "gpus-per-worker"}


class Pretraining(NamedTuple):
    data: GenerateSettings
    settings: PretrainSettings
    run: RunSettings
    denoise: bool


class PlannedModel(NamedTuple):
    """It is pre-trained, or compressed to `max_mb`, or else its `start` as it is."""

    name: str
    start: "PlannedModel | str"
    """An earlier model of the scale, or a name or a folder."""
    pretraining: Pretraining | None = None
    max_mb: float | None = None

    @property
    def base(self) -> str:
        """The name or folder that this model and those before it start from."""
        return self.start if isinstance(self.start, str) else self.start.base

    @property
    def last_pretrained(self) -> "PlannedModel | None":
        """This model, or the nearest before it that the scale pre-trains."""
        if self.pretraining:
            return self
        return None if isinstance(self.start, str) else self.start.last_pretrained

    @property
    def data(self) -> GenerateSettings | None:
        """The data that it was last pre-trained on, if the scale knows it."""
        last = self.last_pretrained
        return last.pretraining.data if last and last.pretraining else None

    @property
    def can_be_compressed(self) -> bool:
        """Whether it is a STEP model whose linear layers hold nearly all that has changed."""
        if not (last := self.last_pretrained) or not (plan := last.pretraining):
            return False
        if plan.data.objective != "step" or plan.settings.lora_rank:
            return False
        earlier = None if isinstance(last.start, str) else last.start.last_pretrained
        return plan.settings.embeddings != "trained" and (not earlier or earlier.can_be_compressed)

    def start_place(self, out: Path) -> str:
        return self.start if isinstance(self.start, str) else self.start.place(out)

    def place(self, out: Path) -> str:
        is_made = self.pretraining or self.max_mb
        return str(out / "models" / self.name) if is_made else self.start_place(out)


def plan_models(file: ScaleFile, recipe: Recipe | None) -> dict[str, PlannedModel]:
    objectives = file.objectives or (() if file.models else ("step",))
    tables: dict[str, Table] = {objective: {"objective": objective} for objective in objectives}
    tables |= {name: tables.get(name, {}) | table for name, table in file.models.items()}
    models = {"plain": PlannedModel("plain", file.model)}
    for name, table in tables.items():
        place = f"[models.{name}]"
        if name in ("plain", "denoise") or not re.fullmatch(r"\w[\w.-]*", name):
            raise StepError(
                f"{place}: a name has letters, digits, - and ., and is not plain or denoise."
            )
        (asked,) = read_table(table, place, ModelTable)
        if asked.start in tables and asked.start not in (*models, name):
            raise StepError(f"{place} starts from {asked.start}, which must stand before it.")
        model = PlannedModel(name, models.get(asked.start, asked.start), max_mb=asked.max_mb)
        if asked.max_mb and (asked.objective or not model.can_be_compressed):
            raise StepError(
                f"{place}: max-mb takes no objective, and a STEP model of this scale as `start`, "
                "without LoRA or trained token embeddings."
            )
        if asked.objective:
            plan = _plan_pretraining(file, asked, name, recipe)
            if plan.denoise and model.base != file.model:
                raise StepError(
                    f"{place}: the denoising data is made for {file.model}. Set denoise = false."
                )
            model = model._replace(pretraining=plan)
        elif asked.generate or asked.pretrain or asked.denoise is not None:
            raise StepError(f"{place} has settings of pre-training, but no objective.")
        elif "start" not in table:
            raise StepError(f"{place} needs an objective or a start.")
        models[name] = model
    return models


def _plan_pretraining(
    file: ScaleFile, asked: ModelTable, name: str, recipe: Recipe | None
) -> Pretraining:
    """The model's own keys win over those of the scale's [generate] and [pretrain]."""

    if shared := _with_dashes(asked.generate).keys() & _SHARED_BY_MODELS:
        raise StepError(f"[models.{name}]: {min(shared)} holds for all. Move it to [generate].")

    def settings(command: str, *structs: type[Struct]) -> tuple[Any, ...]:
        table = _with_dashes(getattr(file, command)) | _with_dashes(getattr(asked, command))
        if recipe and command == "pretrain":
            table["recipe"] = recipe
        try:
            return read_table(table, f"[{command}]", *structs)
        except StepError as error:
            raise StepError(f"[models.{name}], {error}") from None

    data = replace(
        settings("generate", GenerateSettings, WorkerSettings)[0], objective=asked.objective
    )
    if asked.objective == "dep-parse":  # It has one target for a sentence, and no operations.
        data = replace(data, per_sentence=None, operation=(), operations_file=None)
    training, run = settings("pretrain", PretrainSettings, RunSettings)
    return Pretraining(
        data, training, run, file.denoise if asked.denoise is None else asked.denoise
    )


def _with_dashes(table: Table) -> Table:
    return {key.replace("_", "-"): value for key, value in table.items()}
