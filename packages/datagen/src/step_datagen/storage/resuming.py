"""What happens after a kill: the one protocol by which every long command resumes its folder.

A command claims its folder, which checks that it is ours, locks it and compares the settings with
those that it was started with. It then keeps each finished part of its work, and skips the parts
that it finds.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

import msgspec

from step_datagen.errors import StepError
from step_datagen.storage.folder import Folder
from step_datagen.storage.locks import lock
from step_datagen.storage.ownership import is_half_written, json_marker, require_ours
from step_datagen.storage.stored_json import decode_json

Part = TypeVar("Part")
Settings = Mapping[str, Any]

_LONGEST_SHOWN_VALUE = 70


class ResumableFolder:
    """A folder of work in progress. Subclasses say where their format stores the settings."""

    settings_file = "settings.json"
    lock_file = "lock"
    marker_types: tuple[object, ...]
    """The folder is ours if its settings file can be read as one of these."""

    def __init__(self, work: Folder | str | os.PathLike[str], out: object = None) -> None:
        """`out` is the folder that the user named, if `work` is only a part of it."""
        self.work = work if isinstance(work, Folder) else Folder(work)
        self._shown = out or work

    @contextmanager
    def claim(self, settings: Settings, *, wait: bool = False) -> Iterator[None]:
        """Lock the folder for the work that `settings` describe, or refuse other settings.

        A folder without progress takes any settings, so that a failed start does not bind it.
        """
        self.require_no_other_files()
        with self.lock(wait=wait):
            if self.work.has(self.settings_file) and self.has_progress():
                require_same(self.read_settings(), settings, self._shown)
            else:
                self.write_settings(settings)
            yield

    def lock(self, *, wait: bool = False) -> AbstractContextManager[None]:
        """Keep other processes out. Raises `FolderBusy`, unless it is to `wait` for them."""
        return lock(self.work, self.lock_file, self._shown, wait)

    def require_no_other_files(self) -> None:
        """Refuse a folder that holds files and was never claimed by this kind of work."""
        marker = json_marker(self.settings_file, *self.marker_types)
        require_ours(self.work, marker, locks=[self.lock_file], shown=self._shown)

    def save_part(self, name: str, part: object) -> None:
        """Store a finished part, whole or not at all."""
        self.work.write(f"{name}.json", msgspec.json.encode(part))

    def load_part(self, name: str, kind: type[Part]) -> Part | None:
        """The part that `save_part` stored under this name, if any."""
        file = f"{name}.json"
        if not self.work.has(file):
            return None
        return decode_json(self.work.read(file), kind, f"{self.work}/{file}")

    def has_progress(self) -> bool:
        """Whether a change of settings would lose or spoil finished work."""
        names = self.work.sizes().keys() - {self.lock_file, self.settings_file}
        return not all(map(is_half_written, names))

    def read_settings(self) -> Settings:
        """A subclass brings those of an older format up to date here."""
        place = f"{self.work}/{self.settings_file}"
        return decode_json(self.work.read(self.settings_file), dict[str, Any], place)

    def write_settings(self, settings: Settings) -> None:
        self.work.write(self.settings_file, msgspec.json.encode(settings))


def require_same(stored: object, asked: object, folder: object) -> None:
    """Raise a `StepError` that names each difference between two structs or dicts."""
    differences = list(_differences("", _as_stored(stored), _as_stored(asked)))
    if differences:
        raise StepError(
            f"{folder} was started with other settings: {'; '.join(differences)}. "
            "Repeat the first settings to resume it, or choose another --out."
        )


def _as_stored(value: object) -> Any:
    return msgspec.json.decode(msgspec.json.encode(value))


def _differences(name: str, stored: Any, asked: Any) -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(asked, dict):
        for key in stored | asked:
            yield from _differences(key, stored.get(key), asked.get(key))
    elif stored != asked:
        yield f"{name.replace('_', '-')} was {_shorten(stored)} and is now {_shorten(asked)}"


def _shorten(value: object) -> str:
    text = "not set" if value is None else repr(value)
    return text if len(text) <= _LONGEST_SHOWN_VALUE else text[:_LONGEST_SHOWN_VALUE] + "..."
