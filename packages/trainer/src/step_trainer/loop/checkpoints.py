"""A training folder: its settings, its checkpoints and, once the run has ended, its model."""

import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import safetensors.torch
from torch import Tensor

from step_datagen import StepError
from step_datagen.storage.folder import PARTIAL_SUFFIX
from step_datagen.storage.resuming import ResumableFolder, Settings
from step_datagen.storage.stored_json import Damaged, read_versioned
from step_trainer.model.card import CARD_FILE, VERSION, checkpoints_in
from step_trainer.model.checksums import CHECKSUMS_FILE, require_checksums, write_checksums
from step_trainer.model.loading import load, read_tensors
from step_trainer.model.model import Model
from step_trainer.model.permissions import copy_permissions

TREES_FOLDER, TREES_LOCK = "parsed-trees", "parsed-trees.lock"
_STATE_FILE, _TENSORS_FILE = "resume.json", "resume.safetensors"

log = logging.getLogger(__name__)


class ResumeState(msgspec.Struct, kw_only=True):
    """What resuming needs, beside the weights and the optimizers."""

    version: int = VERSION
    step: int = 0
    precision: str = ""
    preset: str = ""
    halvings: int = 0
    """How often the preset's budget was halved for lack of memory."""
    best_epoch: int | None = None
    best_score: float | None = None
    unreviewed: bool = False
    """Whether the run was stopped before it had taken the held-out scores of `step`."""


class _RunFile(msgspec.Struct):
    version: int
    settings: dict[str, Any]


class TrainingFolder(ResumableFolder):
    """A training run's settings and checkpoints."""

    settings_file, lock_file = "run.json", "run.lock"

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if "://" in os.fspath(path):
            raise StepError(f"{os.fspath(path)}: training writes to a local folder only")
        self.path = Path(path)
        super().__init__(self.path.absolute(), self.path)

    @contextmanager
    def open(self, settings: Settings, defaults: Settings | None = None) -> Iterator[None]:
        """Claim the folder for a run with these settings, and clear away half-written saves."""
        self.require_no_other_files()
        with self.claim(settings, defaults):
            if self.has_progress() and not self.newest():
                raise StepError(
                    f"{self.path} holds a finished model and no checkpoint to go on from. "
                    "Choose another --out."
                )
            for left_over in self.path.glob(f"checkpoints/*{PARTIAL_SUFFIX}"):
                shutil.rmtree(left_over)
            yield

    def has_other_files(self) -> bool:
        # `pretrain --trees` parses its text here before it claims the folder.
        return super().has_other_files() and not all(
            name in (TREES_FOLDER, TREES_LOCK, self.lock_file) for name in self.work.sizes()
        )

    def has_progress(self) -> bool:
        return bool(self.newest()) or (self.path / CARD_FILE).exists()

    def read_settings(self) -> Settings:
        return read_versioned(self.path / self.settings_file, _RunFile, VERSION).settings

    def settings_in_force(self) -> Settings:
        """The settings that resuming must repeat; none for a folder without progress."""
        return (
            self.read_settings()
            if self.work.has(self.settings_file) and self.has_progress()
            else {}
        )

    def write_settings(self, settings: Settings) -> None:
        content = msgspec.json.encode(_RunFile(VERSION, dict(settings)))
        self.work.write(self.settings_file, msgspec.json.format(content))

    def newest(self) -> Path | None:
        return max(checkpoints_in(self.path), default=None)

    def restore(self, model: Model) -> tuple[ResumeState, dict[str, Tensor]]:
        """Give `model` the weights of the newest sound checkpoint, if there is one."""
        checkpoints = checkpoints_in(self.path)
        for checkpoint in reversed(checkpoints):
            try:
                require_checksums(checkpoint)
                state = read_versioned(checkpoint / _STATE_FILE, ResumeState, VERSION)
                saved, tensors = load(checkpoint, "cpu"), read_tensors(checkpoint / _TENSORS_FILE)
            except (Damaged, FileNotFoundError) as error:
                cause = str(error).split(". ")[0]
                if checkpoint == checkpoints[0]:
                    raise Damaged(
                        f"{self.path} has no sound checkpoint: {cause}. Restore one from a copy, "
                        "or delete the folder to start over."
                    ) from None
                log.warning("Going back past a damaged checkpoint: %s", cause)
            else:
                model.load_state_dict(saved.state_dict())
                model.card = saved.card
                return state, tensors
        return ResumeState(), {}

    def save(self, model: Model, state: ResumeState, tensors: dict[str, Tensor], keep: int) -> Path:
        """Write a checkpoint, which gets its name only when all of it is on the disk."""
        checkpoint = self.path / "checkpoints" / f"step-{state.step:08}"
        with self._staging() as staging:
            model.save(staging)
            model.home = None
            safetensors.torch.save_file(tensors, staging / _TENSORS_FILE)
            (staging / _STATE_FILE).write_bytes(msgspec.json.encode(state))
            copy_permissions(staging / _STATE_FILE, [staging / _TENSORS_FILE])
            write_checksums(staging, (f for f in staging.iterdir() if f.name != CHECKSUMS_FILE))
            _flush(*staging.iterdir(), staging)
            # `restore` went back past these. They stay for their owner to look at.
            for damaged in (c for c in checkpoints_in(self.path) if c >= checkpoint):
                shutil.rmtree(damaged.with_suffix(".damaged"), ignore_errors=True)
                damaged.rename(damaged.with_suffix(".damaged"))
            # The model at the top is now out of date. Without its card, `load` takes this one.
            (self.path / CARD_FILE).unlink(missing_ok=True)
            staging.rename(checkpoint)
        _flush(checkpoint.parent)
        for old in checkpoints_in(self.path)[:-keep]:
            shutil.rmtree(old.rename(old.with_suffix(PARTIAL_SUFFIX)))
        return checkpoint

    def publish(self, model: Model) -> None:
        """Put the finished model at the top of the folder, its card last."""
        if (self.path / CARD_FILE).exists():
            try:
                load(self.path, "cpu")
                return
            except Damaged as error:
                log.warning("Writing the final model again: %s", str(error).split(". ")[0])
                (self.path / CARD_FILE).unlink()
        with self._staging() as staging:
            model.save(staging)
            _flush(*staging.iterdir())
            for file in sorted(staging.iterdir(), key=lambda file: file.name == CARD_FILE):
                file.replace(self.path / file.name)
        log.info("the finished model is %s", self.path)

    @contextmanager
    def _staging(self) -> Iterator[Path]:
        staging = self.path / "checkpoints" / f"next{PARTIAL_SUFFIX}"
        try:
            yield staging
        except (OSError, safetensors.SafetensorError) as error:
            raise StepError(
                f"cannot write to {self.path} ({error}). Earlier checkpoints are kept: make room "
                "and run the same command again."
            ) from None
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _flush(*paths: Path) -> None:
    if os.name != "posix":
        return
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
