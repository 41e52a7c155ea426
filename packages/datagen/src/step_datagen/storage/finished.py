"""How a long run goes on without the input of a stage that it has finished."""

import glob
import logging
import os
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path

import msgspec

from step_datagen.storage.folder import Folder
from step_datagen.storage.paths import Paths, one_or_many
from step_datagen.storage.stored_json import decode_versioned

_NOTE, _VERSION = "made-from.json", 1

logger = logging.getLogger(__name__)


class _Note(msgspec.Struct):
    version: int
    request: str
    """A hash of the inputs' names, the settings and the sizes of the folder's files."""
    local_files: list[str | None]
    """For each input, a hash of its files' sizes and times. None if it is not on this machine."""


def make_once(
    out: str | os.PathLike[str], inputs: Paths, settings: msgspec.Struct, make: Callable[[], object]
) -> None:
    """Call `make`, which writes the folder `out`, unless `needs_no_input` says that it has."""
    if needs_no_input(out, inputs, settings):
        logger.info("%s is finished. Its remote or missing input is not checked again.", out)
        return
    make()
    folder = Folder(out)
    if (note := _note_for(folder, inputs, settings)) != _stored_note(folder):
        folder.write(_NOTE, msgspec.json.encode(note))


def needs_no_input(out: str | os.PathLike[str], inputs: Paths, settings: msgspec.Struct) -> bool:
    """Whether `out` was made from these inputs, of which some are remote or gone.

    Those that are local must be untouched. If all are, reading them again is the surer check.
    """
    if (stored := _stored_note(Folder(out))) is None:
        return False
    now = _note_for(Folder(out), inputs, settings)
    if now.request != stored.request or None not in now.local_files:
        return False
    return all(a in (None, b) for a, b in zip(now.local_files, stored.local_files, strict=True))


def _stored_note(folder: Folder) -> _Note | None:
    if not folder.has(_NOTE):
        return None
    return decode_versioned(folder.read(_NOTE), _Note, _VERSION, f"{folder}/{_NOTE}")


def _note_for(folder: Folder, inputs: Paths, settings: msgspec.Struct) -> _Note:
    names = [os.fspath(name) for name in one_or_many(inputs)]
    # Without the defaults, a setting of a later release changes nothing.
    usual = msgspec.structs.asdict(type(settings)())
    chosen = sorted((k, v) for k, v in msgspec.structs.asdict(settings).items() if v != usual[k])
    sizes = sorted(entry for entry in folder.sizes().items() if entry[0] != _NOTE)
    return _Note(_VERSION, _digest(names, chosen, sizes), list(map(_local_files, names)))


def _local_files(name: str) -> str | None:
    matches = [name] if os.path.exists(name) else glob.glob(name, recursive=True)
    paths = sorted(path for match in map(Path, matches) for path in (match, *match.rglob("*")))
    stats = [(str(path), path.stat()) for path in paths if path.is_file()]
    return _digest([(path, s.st_size, s.st_mtime_ns) for path, s in stats]) if stats else None


def _digest(*values: object) -> str:
    return sha256(ascii(values).encode()).hexdigest()
