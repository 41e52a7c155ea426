"""The folder of one analysis: its result, its figures, and what resuming needs."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from step_datagen.storage.folder import Folder
from step_datagen.storage.lock import lock
from step_datagen.storage.resuming import require_same
from step_datagen.storage.stored_json import read_json, write_json
from step_eval.heads.result_plots import figures_of
from step_eval.heads.results import SUFFIX, AnyResult, read_result
from step_eval.heads.settings import Settings

Stored = TypeVar("Stored")


class Work:
    """Without a folder it keeps nothing."""

    def __init__(self, out: Path | None, name: str, settings: dict[str, Any]) -> None:
        self._out, self._name, self._settings = out, name, settings
        self.unfinished = out and out / f"unfinished-{name}"
        path = out and out / f"{name}{SUFFIX}"
        self.result = read_result(path) if path and path.exists() else None

    def recall(self, key: str, kind: type[Stored]) -> Stored | None:
        path = self.unfinished and self.unfinished / f"{key}.json"
        return read_json(path, kind) if path and path.exists() else None

    def keep(self, key: str, value: object) -> None:
        if self.unfinished:
            # Not sooner: a command that failed before any work must not bind the folder.
            if not (path := self.unfinished / "settings.json").exists():
                write_json(path, self._settings)
            write_json(self.unfinished / f"{key}.json", value)

    def finish(self, result: AnyResult) -> None:
        self.result = result
        if self._out:
            save(result, self._out, self._name)


@contextmanager
def working_in(
    out: str | os.PathLike[str] | None, name: str, settings: dict[str, Any]
) -> Iterator[Work]:
    """Refuses a folder in which this analysis was started under other settings."""
    work = Work(None if out is None else Path(out), name, settings)
    if out is None or work.unfinished is None:
        yield work
        return
    if work.result:
        require_same(work.result.settings, settings, out)
    with lock(Folder(work.unfinished), "lock", out, False):
        require_same(work.recall("settings", dict) or settings, settings, out)
        yield work
    shutil.rmtree(work.unfinished)


def deciding(settings: Settings, **inputs: object) -> dict[str, Any]:
    """All that decides a result."""
    fields = msgspec.structs.asdict(settings)
    del fields["device"]
    return fields | inputs


def save(result: AnyResult, folder: Path, name: str) -> None:
    """The figures as `NAME-FIGURE.svg`, then the numbers."""
    for figure, plot in figures_of(result).items():
        Folder(folder).write(f"{name}-{figure}.svg", plot.svg.encode())
    write_json(folder / f"{name}{SUFFIX}", result)
