"""Whose folder is this? Every command that writes a folder asks here before it touches it.

A file's name proves nothing, since users have a `run.json` or a `README.md` of their own. A folder
is ours if it is empty, or if the content of a marker file says so.
"""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Annotated

import msgspec

from step_datagen.errors import StepError
from step_datagen.storage.folder import PARTIAL_SUFFIX, Folder
from step_datagen.storage.locks import is_lock

Marker = Callable[[Folder], bool]
"""Says whether a folder has the file by which one of our commands marks it."""

Fingerprint = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{16,}$")]

_HALF_WRITTEN = re.compile(rf".+\.[0-9a-f]{{8}}{re.escape(PARTIAL_SUFFIX)}")


def require_ours(
    folder: Folder,
    *markers: Marker,
    names: Collection[str] = ("*",),
    locks: Collection[str] = (),
    guarded: Collection[str] = (),
    shown: object = None,
) -> None:
    """Refuse a folder that holds files and has none of the `markers`.

    A command that shares its folder gives the `names` that it writes, as glob patterns. Its
    `locks` may be there before its marker, and so may subfolders that are `guarded` by a check of
    their own.
    """
    shown = shown or folder
    if folder.is_file():
        raise StepError(f"{shown} is a file. Give --out a new or empty folder.")
    # Listed first: a command that starts meanwhile writes its marker before any other file.
    others = []
    for name, size in sorted(folder.sizes().items()):
        is_our_lock = name in locks and is_lock(folder, size)
        if is_our_lock or name in guarded or is_half_written(name):
            continue
        if any(fnmatchcase(name, pattern) for pattern in names):
            others.append(name)
    if others and not any(marker(folder) for marker in markers):
        raise StepError(
            f"{shown} holds other files than this command's, such as {others[0]}. "
            "Give --out a new or empty folder."
        )


def json_marker(name: str, *kinds: object) -> Marker:
    """The file `name`, if it can be read as one of these types."""

    def has_kind(content: bytes, kind: object) -> bool:
        with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            msgspec.json.decode(content, type=kind)
            return True
        return False

    return lambda folder: any(has_kind(_content(folder, name), kind) for kind in kinds)


def text_marker(name: str, text: str) -> Marker:
    """The file `name`, if `text` stands in it."""
    return lambda folder: text.encode() in _content(folder, name)


def is_half_written(name: str) -> bool:
    """Whether `Folder.write` gives a file this name until it is whole."""
    return bool(_HALF_WRITTEN.fullmatch(name))


def _content(folder: Folder, name: str) -> bytes:
    return folder.read(name) if (folder / name).is_file() else b""
