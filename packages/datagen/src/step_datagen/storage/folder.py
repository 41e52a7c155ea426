"""A folder on a disk or in an object store, whose files appear whole or not at all."""

import errno
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from step_datagen.errors import StepError
from step_datagen.storage.network import (
    WebFile,
    is_streamed,
    is_web,
    reporting_read_errors,
    with_retries,
)

PARTIAL_SUFFIX = ".partial"

_PARALLEL_REQUESTS = 16


def file_system(url: str) -> tuple[Any, str]:
    """The fsspec file system of a path or URL, and the path within it."""
    import fsspec

    if "://" not in url:  # fsspec would take `::` in a name for a chain of file systems.
        files = fsspec.filesystem("file")
        return files, files._strip_protocol(url)
    # Other processes write where we read, so a remembered listing would be stale.
    options: dict[str, Any] = {"use_listings_cache": False}
    if is_web(url):
        options["client_kwargs"] = {"trust_env": True}  # For the proxy variables.
    try:
        files, path = fsspec.core.url_to_fs(url, **options)
    except ImportError as error:
        raise StepError(f"{url}: {error}. step-datagen has the extras `http` and `s3`.") from None
    except ValueError as error:
        raise StepError(f"{url}: {error}") from None
    return files, path


def open_web_file(url: str) -> WebFile:
    """The bytes of an `http://`, `https://` or `hf://` file, as its server stores them."""
    # Without being asked for gzip, some servers unpack a `.gz` on the way.
    encoding = "gzip" if url.partition("?")[0].lower().endswith(".gz") else "identity"
    if is_web(url):
        return WebFile(url, url, {"Accept-Encoding": encoding})
    from huggingface_hub import get_token, hf_hub_url

    files, path = file_system(url)
    resolved = with_retries(url, lambda: files.resolve_path(path))
    if hasattr(resolved, "repo_id"):  # `files.url` would cost two more requests.
        address = hf_hub_url(
            resolved.repo_id,
            resolved.path_in_repo,
            repo_type=resolved.repo_type,
            revision=resolved.revision,
            endpoint=files.endpoint,
        )
    else:
        address = with_retries(url, lambda: files.url(path))
    headers = {"Accept-Encoding": encoding}
    if token := get_token():
        headers["Authorization"] = f"Bearer {token}"
    return WebFile(url, address, headers)


def is_local(files: Any) -> bool:
    return "file" in files.protocol


class Folder:
    def __init__(self, url: str | os.PathLike[str]) -> None:
        files, self.path = file_system(os.fspath(url))
        self.local = is_local(files)
        self.url: str = self.path if self.local else os.fspath(url).rstrip("/")
        """Names the folder in any process, whatever its working folder."""

    @property
    def _files(self) -> Any:
        """Looked up each time, since a forked process cannot use its parent's connections."""
        return file_system(self.url)[0]

    def __str__(self) -> str:
        return self.url

    def __reduce__(self) -> tuple[type["Folder"], tuple[str]]:
        return Folder, (self.url,)

    def __truediv__(self, name: str) -> "Folder":
        return Folder(f"{self.url}/{name}")

    def has(self, name: str) -> bool:
        return self._type_of(self._at(name)) is not None

    def is_file(self) -> bool:
        """Whether a file has this folder's name."""
        return self._type_of(self.path) == "file"

    def sizes(self) -> dict[str, int]:
        """The name and size of each entry; none if the folder does not exist."""
        entries = []
        with reporting_read_errors(self.url), suppress(FileNotFoundError):
            entries = with_retries(self.url, lambda: self._files.ls(self.path, detail=True))
        return {
            entry["name"].rstrip("/").rpartition("/")[2]: entry["size"]
            for entry in entries
            if entry["name"] != f"{self.path}/"  # The key by which S3's console shows a folder.
        }

    def read(self, name: str) -> bytes:
        """A whole file. Raises `FileNotFoundError` if there is none."""
        url = f"{self.url}/{name}"
        with reporting_read_errors(url, keep_missing=True):
            if not is_streamed(url):
                return bytes(self._files.cat_file(self._at(name)))
            with open_web_file(url) as file:
                return file.readall()

    def read_all(self, names: Iterable[str]) -> list[bytes]:
        """Many small files; an object store is asked for them side by side."""
        paths = [self._at(name) for name in names]
        if not paths:
            return []
        with reporting_read_errors(self.url):
            return list(self._files.cat_ranges(paths, None, None, on_error="raise"))

    def write(self, name: str, data: bytes, *, only_if_new: bool = False) -> None:
        """Write a whole file. With `only_if_new`, an object store raises `FileExistsError`."""
        try:
            if self.local:
                with self.new_file(name) as file:
                    file.write(data)
            else:
                mode = "create" if only_if_new else "overwrite"
                self._files.pipe_file(self._at(name), data, mode=mode)
        except Exception as error:  # Each remote file system has exceptions of its own.
            # Stores differ in how they say that the file exists.
            if only_if_new and (isinstance(error, FileExistsError) or self.has(name)):
                raise FileExistsError(name) from None
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise StepError(
                    f"cannot write {self}/{name}: the disk is full. Finished work is kept: "
                    "make room and run the same command again."
                ) from None
            raise StepError(f"cannot write {self}/{name}: {error}") from error

    @contextmanager
    def new_file(self, name: str) -> Iterator[BinaryIO]:
        """A file to fill, which gets its name only when it is whole."""
        partial = f"{name}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}"
        if self.local:
            os.makedirs(os.path.dirname(self._at(name)), exist_ok=True)
        try:
            with self._files.open(self._at(partial), "wb") as file:
                yield file
                if self.local:
                    file.flush()
                    os.fsync(file.fileno())
            # Not fsspec's `mv`, which would take `[`, `*` and `?` in either path for a glob.
            if self.local:
                os.replace(self._at(partial), self._at(name))
            else:
                self._files.cp_file(self._at(partial), self._at(name))
        finally:
            self.remove(partial)

    def remove(self, name: str) -> None:
        """Remove a file, or a folder with all in it, if it is there."""
        path = self._at(name)
        with suppress(FileNotFoundError):
            if not self.local:
                # fsspec's `rm` would take `[`, `*` and `?` in the path for a glob.
                with ThreadPoolExecutor(_PARALLEL_REQUESTS) as requests:
                    list(requests.map(self._files.rm_file, self._files.find(path)))
            elif os.path.isdir(path) and not os.path.islink(path):
                shutil.rmtree(path)
            else:
                os.unlink(path)

    def remove_partials(self, name: str) -> None:
        """Remove what killed writers of the file `name` have left."""
        pattern = re.compile(rf"{re.escape(name)}\.[0-9a-f]+{re.escape(PARTIAL_SUFFIX)}")
        for left_over in filter(pattern.fullmatch, self.sizes()):
            self.remove(left_over)

    def _type_of(self, path: str) -> str | None:
        # Not `exists`, which takes any failure for a missing file.
        with reporting_read_errors(self.url), suppress(FileNotFoundError, NotADirectoryError):
            return str(with_retries(self.url, lambda: self._files.info(path))["type"])
        return None

    def _at(self, name: str) -> str:
        return f"{self.path}/{name}"


def write_file(path: Path, data: bytes) -> None:
    """Write a local file that has one writer at a time, whole or not at all."""
    folder = Folder(path.parent)
    folder.remove_partials(path.name)
    folder.write(path.name, data)
