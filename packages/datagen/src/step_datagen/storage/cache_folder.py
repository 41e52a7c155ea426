"""Where downloads are kept: parser models, trankit's environment and the benchmarks' files."""

import os
from pathlib import Path


def cache_folder(name: str) -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "step"
    return Path(os.environ.get("STEP_CACHE") or default).absolute() / name
