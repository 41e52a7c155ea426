"""Identifies a model by its content, wherever it lies."""

import hashlib
from pathlib import Path


def fingerprint(*paths: Path) -> str:
    """A hash of the files at or under `paths`, and of their names within a folder."""
    total = hashlib.sha256()
    for path in paths:
        for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
            name = file.relative_to(path)
            if file.is_file() and not any(p.startswith((".", "__pycache__")) for p in name.parts):
                with file.open("rb") as content:
                    total.update(name.as_posix().encode() + b"\0")
                    total.update(hashlib.file_digest(content, "sha256").digest())
    return total.hexdigest()[:32]
