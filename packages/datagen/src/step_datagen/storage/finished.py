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

_NOTE = "made-from.json"
_VERSION = 1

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
    note = _note_for(folder, inputs, settings)
    if note != _stored_note(folder):
        folder.write(_NOTE, msgspec.json.encode(note))


def needs_no_input(out: str | os.PathLike[str], inputs: Paths, settings: msgspec.Struct) -> bool:
    """Whether `out` was made from these inputs, of which some are remote or gone.

    Those that are local must be untouched. If all are, reading them again is the surer check.
    """
    folder = Folder(out)
    stored = _stored_note(folder)
    if stored is None:
        return False
    now = _note_for(folder, inputs, settings)
    are_all_local = None not in now.local_files
    if now.request != stored.request or are_all_local:
        return False
    digests = zip(now.local_files, stored.local_files, strict=True)
    return all(present is None or present == earlier for present, earlier in digests)


def _stored_note(folder: Folder) -> _Note | None:
    if not folder.has(_NOTE):
        return None
    return decode_versioned(folder.read(_NOTE), _Note, _VERSION, f"{folder}/{_NOTE}")


def _note_for(folder: Folder, inputs: Paths, settings: msgspec.Struct) -> _Note:
    names = [os.fspath(name) for name in one_or_many(inputs)]
    # Without the defaults, a setting of a later release changes nothing.
    usual = msgspec.structs.asdict(type(settings)())
    given = msgspec.structs.asdict(settings)
    chosen = sorted((name, value) for name, value in given.items() if value != usual[name])
    sizes = sorted((name, size) for name, size in folder.sizes().items() if name != _NOTE)
    return _Note(_VERSION, _digest(names, chosen, sizes), list(map(_local_files, names)))


def _local_files(name: str) -> str | None:
    matches = [name] if os.path.exists(name) else glob.glob(name, recursive=True)
    paths = sorted(path for match in map(Path, matches) for path in (match, *match.rglob("*")))
    stats = [(str(path), path.stat()) for path in paths if path.is_file()]
    if not stats:
        return None
    return _digest([(path, stat.st_size, stat.st_mtime_ns) for path, stat in stats])


def _digest(*values: object) -> str:
    return sha256(ascii(values).encode()).hexdigest()
