"""How a long run goes on without the input of a stage that it has finished."""

import glob
import os
from collections.abc import Callable
from hashlib import sha256

import msgspec

from step_datagen.storage.folder import Folder
from step_datagen.storage.paths import Paths, one_or_many
from step_datagen.storage.text_files import without_query

_NOTE = "made-from.json"


def make_once(
    out: str | os.PathLike[str], inputs: Paths, settings: object, make: Callable[[], object]
) -> None:
    """Call `make`, which writes the folder `out`, unless `needs_no_input` says that it has."""
    if not needs_no_input(out, inputs, settings):
        make()
        folder = Folder(out)
        if not _is_noted(folder, inputs, settings):
            folder.write(_NOTE, _note(folder, inputs, settings))


def needs_no_input(out: str | os.PathLike[str], inputs: Paths, settings: object) -> bool:
    """Whether `out` was made from inputs of these names, of which some are remote or gone.

    Local inputs are cheap to read again, which finds any change in them.
    """
    names = [os.fspath(name) for name in one_or_many(inputs)]
    local = all(os.path.exists(name) or glob.glob(name, recursive=True) for name in names)
    return not local and _is_noted(Folder(out), inputs, settings)


def _is_noted(folder: Folder, inputs: Paths, settings: object) -> bool:
    return folder.has(_NOTE) and folder.read(_NOTE) == _note(folder, inputs, settings)


def _note(folder: Folder, inputs: Paths, settings: object) -> bytes:
    names = [without_query(os.fspath(name)) for name in one_or_many(inputs)]
    sizes = sorted(entry for entry in folder.sizes().items() if entry[0] != _NOTE)
    digest = sha256(ascii((names, settings, sizes)).encode()).hexdigest()
    return msgspec.json.encode({"version": 1, "sha256": digest})
