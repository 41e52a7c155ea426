"""Results that take a pass over a corpus, kept under `$STEP_CACHE` for the next start."""

from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from typing import TypeVar

import msgspec
import zstandard

from step_datagen.errors import StepError
from step_datagen.storage.folder import write_file
from step_datagen.storage.paths import cache_folder

Result = TypeVar("Result")


def cached(name: str, key: object, kind: type[Result], compute: Callable[[], Result]) -> Result:
    """`compute()`, or what it gave before. The `repr` of `key` holds all that decides the result.

    A file that is damaged, or a cache that cannot be written, only costs the time to compute.
    """
    path = cache_folder(name) / f"{sha256(repr(key).encode()).hexdigest()}.msgpack.zst"
    with suppress(OSError, zstandard.ZstdError, msgspec.DecodeError):
        return msgspec.msgpack.decode(zstandard.decompress(path.read_bytes()), type=kind)
    result = compute()
    data = zstandard.ZstdCompressor(write_checksum=True).compress(msgspec.msgpack.encode(result))
    with suppress(OSError, StepError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_file(path, data)
    return result
