"""A local folder that is written in one go, such as an export: whole, or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct

from step_datagen.errors import StepError
from step_datagen.storage.folder import Folder
from step_datagen.storage.ownership import Marker, json_marker, require_ours
from step_datagen.storage.resuming import ResumableFolder

_WORK = "unfinished-export"
_MOVING = "moving"
_SETTINGS = {"format": "step-staging"}


class _Settings(Struct):
    format: Literal["step-staging"]


class _Work(ResumableFolder):
    marker_types = (_Settings,)


@contextmanager
def staged_folder(
    out: str | os.PathLike[str],
    earlier: Marker = lambda folder: False,
    *,
    overwrite: bool = False,
    last: str = "",
) -> Iterator[Path]:
    """A folder to fill, whose entries then move to `out`, the one called `last` at the end.

    `out` is new, or was left by a killed call, or with `overwrite` has the marker `earlier`.
    """
    if "://" in os.fspath(out):
        raise StepError(f"--out {out} must be a local folder")
    folder = Folder(out)
    work = _Work(folder / _WORK, out)
    half_moved = json_marker(f"{_WORK}/{_MOVING}.json", _Settings)
    require_ours(folder, earlier, half_moved, guarded=[_WORK], shown=out)
    is_new = not os.path.exists(folder.path)
    files = Path(work.work.path, "files")
    with work.claim(_SETTINGS):
        try:
            # Under the lock, since another command may have finished meanwhile.
            require_ours(folder, earlier, half_moved, guarded=[_WORK], shown=out)
            if earlier(folder) and not overwrite:
                raise StepError(
                    f"{out} holds an export. Choose another --out, or pass --overwrite."
                )
            work.work.remove(files.name)
            files.mkdir()
            yield files
            work.save_part(_MOVING, _SETTINGS)
            _move(files, folder, last)
            work.work.remove(f"{_MOVING}.json")
        except OSError as error:
            raise StepError(
                f"cannot write to {out} ({error}). Mend that, and run the same command again."
            ) from None
        finally:
            work.work.remove(files.name)
            if not half_moved(folder):
                folder.remove(_WORK)
            if is_new:
                with suppress(OSError):
                    os.rmdir(folder.path)


def _move(files: Path, folder: Folder, last: str) -> None:
    # Without its last file, a mixture of old and new ones does not pass for whole.
    in_order = sorted(files.iterdir(), key=lambda path: path.name == last)
    for path in reversed(in_order):
        folder.remove(path.name)
    for path in in_order:
        path.replace(Path(folder.path, path.name))
