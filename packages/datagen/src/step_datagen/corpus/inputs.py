"""From the paths, globs, folders and URLs that a user names to the inputs of a job."""

import glob
import logging
import os
import posixpath
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from step_datagen.corpus.table_folders import holds_data
from step_datagen.errors import StepError
from step_datagen.formats.manifest import MANIFEST, WORK, TreesManifest, read_manifest
from step_datagen.formats.shards import SUFFIX
from step_datagen.settings import InputFormat
from step_datagen.storage.folder import Folder, file_system, is_local, open_web_file
from step_datagen.storage.network import is_web, reporting_read_errors, with_retries
from step_datagen.storage.paths import Paths, one_or_many
from step_datagen.storage.text_files import compression_of, extension_of

_FORMATS: dict[str, InputFormat] = {
    ".json": "jsonl",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".txt": "text",
    ".text": "text",
    ".conllu": "conllu",
    ".conll": "conllu",
    ".conllup": "conllu",
    ".parquet": "parquet",
}
_COMPRESSION_RATIO = 3

logger = logging.getLogger(__name__)


class InputFile(NamedTuple):
    url: str
    format: InputFormat
    estimated_bytes: int
    """After decompression. It only serves to choose the number of workers."""


class TreeFolder(NamedTuple):
    folder: Folder
    manifest: TreesManifest


def find_inputs(
    paths: Paths, input_format: InputFormat | None, out: Folder | None = None
) -> tuple[list[TreeFolder], list[InputFile]]:
    """The folders of trees and the files, in the order given; by name within a glob or folder.

    Nothing in `out` is an input, whichever link leads there.
    """
    found: list[TreeFolder | InputFile] = []
    for path in one_or_many(paths):
        url = os.fspath(path)
        with reporting_read_errors(url):
            matches = list(_expand(url, input_format, out))
        if not matches:
            raise StepError(f"{url}: found no input file there")
        # `**` matches a folder and then its files, and a link is a second way to a folder.
        firsts: dict[tuple[str, str], TreeFolder | InputFile] = {}
        for match in matches:
            firsts.setdefault(_place(str(match[0])), match)
        found += firsts.values()
    if not found:
        raise StepError("name at least one input")
    return (
        [item for item in found if isinstance(item, TreeFolder)],
        [item for item in found if isinstance(item, InputFile)],
    )


def _expand(
    url: str, input_format: InputFormat | None, out: Folder | None
) -> Iterator[TreeFolder | InputFile]:
    if is_web(url):  # A web server lists nothing, and `?` in its addresses is no wildcard.
        with open_web_file(url) as file:
            file.connect()
            yield _file(url, int(file.headers.get("Content-Length") or 1 << 30), input_format)
        return
    files, path = file_system(url)
    entries = with_retries(url, lambda: _matches(files, path))
    for match, entry in sorted(entries.items()):
        if _is_within(match, out):
            if match == path:
                raise StepError(f"{url} lies within --out. Give --out a new or empty folder.")
            continue
        if entry["type"] != "directory":
            yield _file(_url(files, match), entry["size"], input_format)
            continue
        folder = Folder(_url(files, match))
        if folder.has(MANIFEST) or folder.has(f"{WORK}/{MANIFEST}"):
            manifest = read_manifest(folder)
            if not isinstance(manifest, TreesManifest):
                raise StepError(f"{folder} holds instances. Name trees, CoNLL-U or text.")
            yield TreeFolder(folder, manifest)
        else:
            yield from _files_in(files, match, input_format, out)


def _matches(files: Any, path: str) -> dict[str, Any]:
    """The entry of this name or, if there is none, those of this pattern."""
    try:
        return {path: _entry(files, path)}
    except FileNotFoundError:
        if not any(wildcard in path for wildcard in "*?["):
            raise
    if not is_local(files):
        return dict(files.glob(path, detail=True))
    # fsspec leaves out the folders that are symbolic links, and `glob` runs around their loops.
    above, recursive, _ = path.partition("**")
    if not recursive:
        return {match: _entry(files, match) for match in glob.glob(path, include_hidden=True)}
    from fsspec.utils import glob_translate

    tops = glob.glob(posixpath.dirname(above), include_hidden=True)
    below = {file for top in tops if os.path.isdir(top) for file in _entries_under(files, top)}
    matches = filter(
        re.compile(glob_translate(path)).match, below | {*map(posixpath.dirname, below)}
    )
    return {match: _entry(files, match) for match in matches}


def _place(url: str) -> tuple[str, str]:
    folder, _, name = url.rpartition("/")
    return folder if "://" in url else os.path.realpath(folder), name


def _entries_under(files: Any, folder: str) -> dict[str, Any]:
    """The files in a folder, at any depth."""
    if not is_local(files):
        url = _url(files, folder)
        return dict(with_retries(url, lambda: files.find(folder, detail=True)))
    entries: dict[str, Any] = {}
    seen = set()
    for parent, folders, names in os.walk(folder, onerror=_raise, followlinks=True):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        if os.path.realpath(parent) in seen:
            folders.clear()
            continue
        seen.add(os.path.realpath(parent))
        # A file is looked at only if it is an input: any other may be a link that leads nowhere.
        entries |= dict.fromkeys(f"{parent}/{name}" for name in names)
    return entries


def _entry(files: Any, path: str) -> dict[str, Any]:
    if not is_local(files):
        return dict(files.info(path))
    if os.path.islink(path) and not os.path.exists(path):
        raise StepError(f"{path} is a link to {os.readlink(path)}, which does not exist")
    return {"type": "directory" if os.path.isdir(path) else "file", "size": os.path.getsize(path)}


def _raise(error: OSError) -> None:
    raise error


def _files_in(
    files: Any, folder: str, input_format: InputFormat | None, out: Folder | None
) -> Iterator[InputFile]:
    unknown = []
    by_format: dict[InputFormat, str] = {}
    for path, entry in sorted(_entries_under(files, folder).items()):
        if path.endswith("/") or _is_within(path, out):
            continue
        if not holds_data(path[len(folder) :], folder):
            continue
        if path.endswith(SUFFIX):
            raise StepError(
                f"{folder} holds folders that step-datagen wrote, such as "
                f"{posixpath.dirname(path)}. Name the inputs themselves, or use a glob."
            )
        if found := input_format or _format_of(path):
            by_format.setdefault(found, path)
            if len(by_format) > 1:  # A treebank comes with its raw text, and a corpus with notes.
                raise StepError(
                    f"{folder} mixes kinds of files, such as {' and '.join(by_format.values())}. "
                    "Name the ones that you mean with a glob."
                )
            yield _file(_url(files, path), (entry or _entry(files, path))["size"], input_format)
        else:
            unknown.append(path)
    if unknown:
        logger.warning(
            "Left out %d files of unknown kind, such as %s. --input-format includes them.",
            len(unknown),
            unknown[0],
        )


def _file(url: str, size: int, input_format: InputFormat | None) -> InputFile:
    found = input_format or _format_of(url)
    if found is None:
        raise StepError(
            f"{url}: the extension does not say what this file holds. Use one of "
            f"{', '.join(_FORMATS)}, with .gz or .zst if it is compressed, or pass --input-format."
        )
    is_compressed = compression_of(url) or found == "parquet"
    return InputFile(url, found, size * (_COMPRESSION_RATIO if is_compressed else 1))


def _format_of(url: str) -> InputFormat | None:
    return _FORMATS.get(extension_of(url))


def _url(files: Any, path: str) -> str:
    return path if is_local(files) else str(files.unstrip_protocol(path))


def _is_within(path: str, folder: Folder | None) -> bool:
    if folder is None:
        return False
    resolve = os.path.realpath if folder.local else str
    return f"{resolve(path)}/".startswith(f"{resolve(folder.path)}/")
