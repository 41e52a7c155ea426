"""The Python environment of trankit, which needs an older transformers than the trainer does."""

import subprocess
import sys
from pathlib import Path

from filelock import FileLock

from step_datagen.errors import StepError
from step_datagen.storage.paths import cache_folder

# trankit declares torch 2.0.1 or older, yet runs on these. So it goes in without its own list.
_TRANKIT = "trankit==1.1.2"
_REQUIREMENTS = (
    "torch==2.13.0",
    "transformers==4.48.3",
    "adapters==1.1.1",
    "numpy==1.26.4",
    "langid==1.1.6",
    "protobuf",
    "sentencepiece",
    "six",
)
_RECIPE = "\n".join((_TRANKIT, *_REQUIREMENTS))
_NEWEST_PYTHON = (3, 12)  # numpy 1.26 has no build for a newer one.


def install(base_python: str | None = None) -> Path:
    """Build the environment, unless it is complete already. Returns its Python."""
    folder = _folder()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not _is_complete():
            if base_python is None and sys.version_info[:2] > _NEWEST_PYTHON:
                raise StepError("trankit needs Python 3.11 or 3.12. Name one with --python.")
            _run(base_python or sys.executable, "-m", "venv", "--clear", str(folder))
            pip_install = (str(_python()), "-I", "-m", "pip", "install")
            _run(*pip_install, *_REQUIREMENTS)
            _run(*pip_install, "--no-deps", _TRANKIT)
            _run(str(_python()), "-I", "-c", "import trankit")
            (folder / "recipe.txt").write_text(_RECIPE, "utf-8")
    return _python()


def installed_python() -> Path:
    if not _is_complete():
        raise StepError(
            f"trankit's environment is not in {_folder()}. Build it, on every machine that "
            "parses, with: step-datagen install-trankit"
        )
    return _python()


def _folder() -> Path:
    return cache_folder("trankit") / "environment"


def _python() -> Path:
    return _folder() / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


def _is_complete() -> bool:
    recipe = _folder() / "recipe.txt"
    return _python().exists() and recipe.exists() and recipe.read_text("utf-8") == _RECIPE


def _run(*command: str) -> None:
    if subprocess.run(command, stdout=sys.__stderr__, check=False).returncode:
        raise StepError(f"This failed, as shown above: {' '.join(command)}")
