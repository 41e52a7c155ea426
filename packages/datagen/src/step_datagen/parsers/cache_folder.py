"""Where downloaded parser models and trankit's environment are kept."""

import os
from pathlib import Path


def cache_folder(parser: str) -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "step"
    return Path(os.environ.get("STEP_PARSER_CACHE") or default).absolute() / parser
