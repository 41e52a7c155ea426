"""A folder on a disk or in an object store, whose files appear whole or not at all."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

from step_datagen.errors import StepError

PARTIAL_SUFFIX = ".partial"

_PARALLEL_REQUESTS = 16


def file_system(url: str) -> tuple[Any, str]:
    """The fsspec file system of a path or URL, and the path within it."""
    import fsspec

    # Other processes write where we read, so a remembered listing would be stale.
    options: dict[str, Any] = {"use_listings_cache": False}
    try:
        if is_web(url):
            from aiohttp import ClientTimeout

            # aiohttp would give up on any download after five minutes.
            options["client_kwargs"] = {"timeout": ClientTimeout(sock_connect=60, sock_read=300)}
        files, path = fsspec.core.url_to_fs(url, **options)
    except ImportError as error:
        raise StepError(f"{url}: {error}. step-datagen has the extras `http` and `s3`.") from None
    except ValueError as error:
        raise StepError(f"{url}: {error}") from None
    return files, path


def is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


@contextmanager
def reporting_read_errors(url: str) -> Iterator[None]:
    """Raise any failure as a `StepError`. Each remote file system has exceptions of its own."""
    try:
        yield
    except StepError:
        raise
    except FileNotFoundError as error:
        cause = f" ({error.__cause__})" if "://" in url and error.__cause__ else ""
        raise StepError(f"{url}: no such file{cause}") from None
    except Exception as error:
        raise StepError(f"cannot read {url}: {str(error) or type(error).__name__}") from error


def is_local(files: Any) -> bool:
    return "file" in files.protocol


class Folder:
    def __init__(self, url: str | os.PathLike[str]) -> None:
        self._files, self.path = file_system(os.fspath(url))
        self.local = is_local(self._files)
        self.url: str = self.path if self.local else os.fspath(url).rstrip("/")
        """Names the folder in any process, whatever its working folder."""

    def __str__(self) -> str:
        return self.url

    def __reduce__(self) -> tuple[type["Folder"], tuple[str]]:
        return Folder, (self.url,)

    def __truediv__(self, name: str) -> "Folder":
        return Folder(f"{self.url}/{name}")

    def has(self, name: str) -> bool:
        with reporting_read_errors(self.url):
            return bool(self._files.exists(self._at(name)))

    def sizes(self) -> dict[str, int]:
        """The name and size of each entry; none if the folder does not exist."""
        entries = []
        with reporting_read_errors(self.url), suppress(FileNotFoundError):
            entries = self._files.ls(self.path, detail=True)
        return {entry["name"].rstrip("/").rpartition("/")[2]: entry["size"] for entry in entries}

    def read(self, name: str) -> bytes:
        return bytes(self._files.cat_file(self._at(name)))

    def read_all(self, names: Iterable[str]) -> list[bytes]:
        """Many small files; an object store is asked for them side by side."""
        paths = [self._at(name) for name in names]
        with reporting_read_errors(self.url):
            return [*self._files.cat_ranges(paths, None, None, on_error="raise")] if paths else []

    def write(self, name: str, data: bytes, *, only_if_new: bool = False) -> None:
        """Write a whole file. With `only_if_new`, an object store raises `FileExistsError`."""
        try:
            if self.local:
                _replace(self._at(name), data)
            else:
                mode = "create" if only_if_new else "overwrite"
                self._files.pipe_file(self._at(name), data, mode=mode)
        except Exception as error:  # Each remote file system has exceptions of its own.
            if only_if_new and isinstance(error, FileExistsError):
                raise
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise StepError(
                    f"cannot write {self}/{name}: the disk is full. Finished work is kept: "
                    "make room and run the same command again."
                ) from None
            raise StepError(f"cannot write {self}/{name}: {error}") from error

    def remove(self, name: str) -> None:
        """Remove a file, or a folder with all in it, if it is there."""
        path = self._at(name)
        with suppress(FileNotFoundError):
            if not self.local:
                # fsspec's `rm` would take `[`, `*` and `?` in the path for a glob.
                with ThreadPoolExecutor(_PARALLEL_REQUESTS) as requests:
                    list(requests.map(self._files.rm_file, self._files.find(path)))
            elif os.path.isdir(path):
                shutil.rmtree(path)
            else:
                os.unlink(path)

    def _at(self, name: str) -> str:
        return f"{self.path}/{name}"


def _replace(path: str, data: bytes) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    partial = f"{path}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}"
    try:
        with open(partial, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(partial)
