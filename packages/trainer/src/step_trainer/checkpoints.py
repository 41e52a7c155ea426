"""Saving a run, and resuming it. `CheckpointFolder` keeps the files whole."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path

import safetensors.torch
import torch
from msgspec.structs import asdict, replace
from torch import Tensor
from torch.optim import Optimizer

from step_datagen import StepError
from step_datagen.storage import (
    Settings,
    copy_permissions,
    read_versioned,
    require_same,
    write_json,
)
from step_trainer import fast_recipe
from step_trainer.fingerprints import require_same_fingerprints
from step_trainer.formats.checkpoint_folder import CARD_FILE, CheckpointFolder, resume_points
from step_trainer.formats.model_card import VERSION
from step_trainer.formats.resume_state import STATE_FILE, ResumeState
from step_trainer.hub.loading import load, read_tensors
from step_trainer.hub.names import read_card
from step_trainer.model import Model
from step_trainer.optimizers import optimizer_state, restore_optimizer
from step_trainer.settings import OptimizerSettings, RunSettings

_TENSORS_FILE = "resume.safetensors"
# The starts of tensors' names in that file. An optimizer's start with the name of its objective.
_BEST = "best/weights/"
_LAST = "last/weights/"
_USUALLY_KEPT = 3


class TrainingFolder(CheckpointFolder):
    """What a checkpoint holds: the model, the optimizers, the best weights and a `ResumeState`."""

    def open(self, settings: Settings) -> AbstractContextManager[None]:  # type: ignore[override]
        earlier = self.begun_settings()
        if earlier and earlier["command"] == settings.get("command"):
            require_same_fingerprints(earlier, settings, self.path)
        return super().open(settings)

    def read_settings(self) -> Settings:
        return _migrate(super().read_settings(), self.path)

    def restore(
        self, model: Model, optimizers: Mapping[str, Optimizer], steps: int, run: RunSettings
    ) -> tuple[ResumeState, dict[str, Tensor]]:
        """Go back to the newest sound checkpoint, if any. Returns its state and best weights."""
        if not resume_points(self.path):
            return ResumeState(), {}
        state, saved, tensors = self.read_newest_sound(_read)
        if state.step > steps:
            raise StepError(
                f"this run has taken {state.step} steps already, and is now asked for "
                f"{steps}. Ask for more to go on, or choose another --out."
            )
        if run.precision != "auto":
            require_same({"precision": state.precision}, {"precision": run.precision}, self.path)
        # In two calls: in one dict, a tied weight's other name would bring the old value back.
        model.load_state_dict(saved.state_dict(), strict=False)
        model.load_state_dict(_under(_LAST, tensors), strict=False)
        model.card = replace(
            saved.card,
            stages=model.card.stages,
            # The pairs are the same, and an earlier release stored less, or too much, of them.
            draft_rules=model.card.draft_rules,
            sources=model.card.sources,
            escaped=model.card.escaped,
            target_changes=model.card.target_changes,
            source_keys=model.card.source_keys,
        )
        for objective, optimizer in optimizers.items():
            restore_optimizer(optimizer, model, _under(f"{objective}/", tensors))
        if state.finished and state.best_epoch:  # The published model is the best epoch's.
            trained = {name for name, weight in model.named_parameters() if weight.requires_grad}
            return state, {n: w.detach() for n, w in saved.named_parameters() if n in trained}
        return state, _under(_BEST, tensors)

    def save(
        self,
        model: Model,
        optimizers: Mapping[str, Optimizer],
        state: ResumeState,
        best_weights: Mapping[str, Tensor],
        keep: int | None,
    ) -> None:
        tensors = {_BEST + name: weight for name, weight in best_weights.items()}
        if model.tagger:  # It is no part of a saved model.
            tensors |= model.tagger.state_dict(prefix=f"{_LAST}tagger.")
        for objective, optimizer in optimizers.items():
            for name, tensor in optimizer_state(optimizer, model).items():
                tensors[f"{objective}/{name}"] = tensor
        with self.new_checkpoint(state.step, keep or _USUALLY_KEPT) as checkpoint:
            model.write(checkpoint)
            _write_state(checkpoint, replace(state, finished=False), tensors)

    def publish(self, model: Model) -> None:
        self.publish_with(model.write, read=lambda folder: load(folder, "cpu"))

    def drop_checkpoints(self, published: Model, state: ResumeState, extendable: bool) -> None:
        """Keep only what more steps would need, beside the `published` model of the best epoch."""
        tensors = {}
        if extendable:
            _, last, stored = self.read_newest_sound(_read)
            tensors = {name: t for name, t in stored.items() if not name.startswith(_BEST)}
            for name, weight in last.named_parameters():
                if not torch.equal(weight, published.get_parameter(name).cpu()):
                    tensors[_LAST + name] = weight.detach()
        with self.replacing_checkpoints() as folder:
            _write_state(folder, replace(state, finished=True), tensors)


def _read(model: Path, rest: Path) -> tuple[ResumeState, Model, dict[str, Tensor]]:
    state = read_versioned(rest / STATE_FILE, ResumeState, VERSION)
    return state, load(model, "cpu"), read_tensors(rest / _TENSORS_FILE)


def _write_state(folder: Path, state: ResumeState, tensors: dict[str, Tensor]) -> None:
    safetensors.torch.save_file(tensors, folder / _TENSORS_FILE)
    write_json(folder / STATE_FILE, state)
    copy_permissions(folder / STATE_FILE, [folder / _TENSORS_FILE])


def _migrate(stored: Settings, folder: Path) -> Settings:
    """The settings of any run.json, as a run that begins today would store them."""
    settings = asdict(OptimizerSettings()) | {"recipe": "paper", "blend": 1.0, **stored}
    if settings["command"] == "pretrain":
        settings.setdefault("edit_share", 0.0)
    if settings["command"] == "finetune":
        only_step_had_a_prefix = "recipe" not in stored and "plain_prefix" not in stored
        if only_step_had_a_prefix and read_card(folder).kind != "step":
            settings["prefix_length"] = 0  # Whatever the stored settings say.
        settings.pop("plain_prefix", None)
        settings.setdefault("tag_weight", 0.0)
    elif settings["learning_rate"] is None and not settings.get("default_learning_rate"):
        # The rate followed from the steps, which only the card of a finished run has.
        settings["default_learning_rate"] = None
        if (folder / CARD_FILE).exists():
            steps = read_card(folder).stages[-1].steps
            settings["default_learning_rate"] = fast_recipe.learning_rate(steps)
    return settings


def _under(start: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(start): t for name, t in tensors.items() if name.startswith(start)}
