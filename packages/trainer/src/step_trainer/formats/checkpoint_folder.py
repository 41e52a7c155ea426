"""The files of a training folder: settings, checkpoints that are whole or absent, and a model.

What is in a checkpoint or a model is the trainer's business. A model is whole once it has its card.
"""

import logging
import os
import shlex
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

from step_datagen import StepError
from step_datagen.storage import (
    CHECKSUMS_FILE,
    PARTIAL_SUFFIX,
    Damaged,
    ResumableFolder,
    Settings,
    flush_to_disk,
    json_marker,
    raising_os_errors,
    read_json,
    read_versioned,
    require_checksums,
    require_ours,
    write_checksums,
)

RUN_FILE = "run.json"
CARD_FILE = "step.json"
FINISHED_FOLDER = "checkpoints/finished"
"""With this, the model at the top stands in for the last checkpoint."""
TREES_FOLDER = "parsed-trees"
TREES_LOCK = "parsed-trees.lock"

Content = TypeVar("Content")

_VERSION = 1
_CHECKPOINT_NAME = "step-" + "[0-9]" * 8
_MODEL_CHECKSUMS = "model-checksums.json"
_DEV_TEXTS_FILE = "dev-sources.json"
"""Earlier releases left a user's dev texts in this, beside a model that may be shared."""
_NETWORK_FILE_STARTS = ("model", "config", "generation", "tokenizer", "spiece", "vocab", "merges")

log = logging.getLogger(__name__)


class _RunFile(msgspec.Struct):
    version: int
    settings: dict[str, Any]


class _Command(msgspec.Struct):
    command: Literal["pretrain", "finetune"]


class _Marker(msgspec.Struct):
    version: int
    settings: _Command


class CheckpointFolder(ResumableFolder):
    settings_file = RUN_FILE
    lock_file = "run.lock"

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if "://" in os.fspath(path):
            raise StepError(f"{os.fspath(path)}: training writes to a local folder only")
        self.path = Path(path)
        super().__init__(self.path.absolute(), self.path)

    @contextmanager
    def open(self, settings: Settings) -> Iterator[None]:
        """Claim the folder for a run with these settings, and clear away half-written saves."""
        with self.claim(settings):
            if self.has_progress() and not resume_points(self.path):
                raise StepError(
                    f"{self.path} holds a finished model and no checkpoint to go on from. "
                    "Choose another --out."
                )
            self.write_settings(settings)  # A migration may read files that the run will change.
            for left_over in self.path.glob(f"checkpoints/*{PARTIAL_SUFFIX}"):
                shutil.rmtree(left_over)
            (self.path / _DEV_TEXTS_FILE).unlink(missing_ok=True)
            yield

    def require_no_other_files(self) -> None:
        # `pretrain --trees` parses its text here before it claims the folder.
        marker = json_marker(self.settings_file, _Marker)
        locks = [self.lock_file, TREES_LOCK]
        require_ours(self.work, marker, locks=locks, guarded=[TREES_FOLDER], shown=self.path)

    def has_progress(self) -> bool:
        return bool(self.newest()) or (self.path / CARD_FILE).exists()

    def read_settings(self) -> Settings:
        return read_versioned(self.path / self.settings_file, _RunFile, _VERSION).settings

    def write_settings(self, settings: Settings) -> None:
        content = msgspec.json.encode(_RunFile(_VERSION, dict(settings)))
        self.work.write(self.settings_file, msgspec.json.format(content))

    def begun_settings(self) -> dict[str, Any] | None:
        """Those of the run that the folder holds, if it holds one. Other files are refused."""
        self.require_no_other_files()
        return dict(self.read_settings()) if self._has_begun() else None

    def begun_with(self, name: str, default: Any) -> Any:
        """A run keeps the default that it began with. `default` is for one that begins now."""
        return self.read_settings().get(name) if self._has_begun() else default

    def newest(self) -> Path | None:
        return max(checkpoints_in(self.path), default=None)

    def require_usable_for(self, model: str | None) -> None:
        """Refuse, before any long work, a folder that is not ours or that holds the `model`."""
        out = self.path.resolve()
        if model and os.path.exists(model) and Path(model).resolve().is_relative_to(out):
            raise StepError(
                f"--out {self.path} is the folder of the model that training starts from. Choose "
                "another --out. To resume a run, repeat its command with its first --model."
            )
        self.require_no_other_files()

    def read_newest_sound(self, read: Callable[[Path, Path], Content]) -> Content:
        """`read(model, state)` for the folders of the newest resume point that is not damaged."""
        for model in reversed(resume_points(self.path)):
            try:
                state = self._finished_state() if model == self.path else model
                require_checksums(state)
                return read(model, state)
            except (Damaged, FileNotFoundError) as error:
                cause = error.cause if isinstance(error, Damaged) else error
                log.warning("Going back past a damaged checkpoint: %s", cause)
        cure = "Restore one from a copy, or choose another --out."
        raise Damaged(f"{self.path} has no sound checkpoint: {cause}", cure)

    @contextmanager
    def new_checkpoint(self, step: int, keep: int) -> Iterator[Path]:
        """A folder to fill. It gets the checkpoint's name only when all of it is on the disk."""
        checkpoint = self.path / "checkpoints" / f"step-{step:08}"
        with self._staging() as staging:
            yield staging
            _seal(staging)
            # Resuming went back past these. They stay for their owner to look at.
            passed_over = [later for later in checkpoints_in(self.path) if later >= checkpoint]
            for damaged in passed_over:
                shutil.rmtree(damaged.with_suffix(".damaged"), ignore_errors=True)
                damaged.rename(damaged.with_suffix(".damaged"))
            # The model at the top is now out of date. Without its card, `load` takes this one.
            # A finished run that goes on first saves its last step again, and outdates nothing.
            if self.newest():
                (self.path / CARD_FILE).unlink(missing_ok=True)
            staging.rename(checkpoint)
        flush_to_disk(checkpoint.parent)
        _remove(*self.path.glob(FINISHED_FOLDER), *checkpoints_in(self.path)[:-keep])
        log.info("saved %s", checkpoint)

    def can_replace_checkpoints(self) -> bool:
        """Without its checksums, nothing says that the model at the top is the run's result."""
        return bool(self.newest()) and (self.path / CHECKSUMS_FILE).is_file()

    @contextmanager
    def replacing_checkpoints(self) -> Iterator[Path]:
        """A folder for what the published model lacks of the last checkpoint. Then those go."""
        with self._staging() as staging:
            staging.mkdir()
            shutil.copyfile(self.path / CHECKSUMS_FILE, staging / _MODEL_CHECKSUMS)
            yield staging
            _seal(staging)
            _remove(*self.path.glob(FINISHED_FOLDER))
            staging.rename(self.path / FINISHED_FOLDER)
        flush_to_disk(self.path, staging.parent)
        _remove(*checkpoints_in(self.path))

    def publish_with(self, write: Callable[[Path], object], read: Callable[[Path], object]) -> None:
        """Put the finished model at the top, its card last, unless `read` finds a sound one."""
        if (self.path / CARD_FILE).exists():
            try:
                read(self.path)
                return
            except Damaged as error:
                log.warning("Writing the final model again: %s", error.cause)
                (self.path / CARD_FILE).unlink()
        with self._staging() as staging:
            write(staging)
            flush_to_disk(*staging.iterdir())
            for file in sorted(staging.iterdir(), key=lambda file: file.name == CARD_FILE):
                file.replace(self.path / file.name)
        log.info("the finished model is %s", self.path)

    def _has_begun(self) -> bool:
        return self.work.has(self.settings_file) and self.has_progress()

    def _finished_state(self) -> Path:
        state = self.path / FINISHED_FOLDER
        if (state / _MODEL_CHECKSUMS).read_bytes() != (self.path / CHECKSUMS_FILE).read_bytes():
            raise Damaged(f"{self.path} has other weights than its run ended with")
        return state

    @contextmanager
    def _staging(self) -> Iterator[Path]:
        staging = self.path / "checkpoints" / f"next{PARTIAL_SUFFIX}"
        try:
            with raising_os_errors():
                yield staging
        except OSError as error:
            raise StepError(
                f"cannot write to {self.path} ({error}). Earlier checkpoints are kept: make room "
                "and run the same command again."
            ) from None
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def checkpoints_in(folder: Path) -> list[Path]:
    """A training folder's whole checkpoints, oldest first."""
    return sorted(folder.glob(f"checkpoints/{_CHECKPOINT_NAME}"))


def resume_points(folder: Path) -> list[Path]:
    """The models from which a run can go on, oldest first: its checkpoints, or else its result."""
    is_finished = (folder / FINISHED_FOLDER).is_dir() and (folder / CARD_FILE).exists()
    if checkpoints := checkpoints_in(folder):
        return checkpoints
    return [folder] if is_finished else []


def training_folder_of(model: Path) -> Path | None:
    """The run that has this model as a checkpoint or as its result, if there is one."""
    run = model.parent.parent if model.parent.name == "checkpoints" else model
    return run if (run / RUN_FILE).is_file() else None


def checkpoint_step(model: Path) -> int | None:
    """The step after which a checkpoint was saved. Any other model has None."""
    if model.parent.name == "checkpoints" and model.match(_CHECKPOINT_NAME):
        return int(model.name.removeprefix("step-"))
    return None


def refuse_unfinished_finetuning(folder: Path) -> None:
    """Its newest checkpoint would pass for the result. A pre-training's is a model like any."""
    if (folder / CARD_FILE).is_file() or not (folder / RUN_FILE).is_file():
        return
    try:
        command = read_json(folder / RUN_FILE, _Marker).settings.command
    except StepError:  # Other tools write files of that name too.
        return
    if command != "finetune":
        return
    message = (
        f"the fine-tuning in {folder} has not finished. To resume it, repeat its command with the "
        f"same flags: step-train finetune --out {shlex.quote(str(folder))} ..."
    )
    if saved := checkpoints_in(folder):
        message += (
            f" To take it as it was after step {checkpoint_step(saved[-1])}, "
            f"name the checkpoint {saved[-1]}."
        )
    raise StepError(message)


def pin_lora_base(location: str, fingerprint: str) -> str:
    """Where the network in `location` stays as it is. A training folder changes as it goes on."""
    run = training_folder_of(Path(location))
    if run is None:
        return location
    pinned = run / "lora-bases" / fingerprint
    try:
        pinned.mkdir(parents=True, exist_ok=True)
        for file in Path(location).iterdir():
            if file.name.startswith(_NETWORK_FILE_STARTS):
                with suppress(FileExistsError):
                    os.link(file, pinned / file.name)
    except OSError as error:
        log.warning("Warning: the new model is lost if the run in %s goes on (%s).", run, error)
        return location
    return str(pinned)


def _seal(staging: Path) -> None:
    write_checksums(staging, (file for file in staging.iterdir() if file.name != CHECKSUMS_FILE))
    flush_to_disk(*staging.iterdir(), staging)


def _remove(*folders: Path) -> None:
    """Each first loses its name, so that a kill leaves no half of it under that."""
    for folder in folders:
        shutil.rmtree(folder.rename(folder.with_suffix(PARTIAL_SUFFIX)))
