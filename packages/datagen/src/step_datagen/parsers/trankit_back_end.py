"""trankit, the paper's parser, as a child process in an environment of its own."""

import io
import json
import logging
import os
import subprocess
import tempfile
import weakref
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from filelock import FileLock

from step_datagen.errors import StepError
from step_datagen.parsers import fingerprint
from step_datagen.parsers.library_parser import LibraryParser, tree_or_reason
from step_datagen.parsers.trankit_environment import installed_python
from step_datagen.storage.paths import cache_folder
from step_datagen.storage.text_files import open_bytes
from treeops import Tree

MODELS_URL = "hf://uonlp/trankit/models/v1.0.0"

_DEFAULT_LANGUAGE = "english"
_ENCODERS = ("xlm-roberta-base", "xlm-roberta-large")
_PIECES_A_REQUEST = 64
_LOG_TAIL_BYTES = 2000


def prepare(model: str | None) -> str:
    load(model, gpu=False).close()
    files = _model_folder(model).iterdir()
    return fingerprint(*sorted(file for file in files if file.suffix in (".mdl", ".pt", ".json")))


def load(model: str | None, gpu: bool) -> "TrankitParser":
    folder, python = _model_folder(model), installed_python()
    if _is_complete(folder):
        return TrankitParser(python, folder, gpu)
    # Under the lock, trankit also fetches its encoder.
    with FileLock(cache_folder("trankit") / "download.lock"):
        if not _is_complete(folder):
            download_model(folder)
        return TrankitParser(python, folder, gpu)


def download_model(folder: Path) -> None:
    """Fetch a language from trankit's repository on the Hub. The host that 1.1.2 asks is down."""
    logging.getLogger(__name__).info("Downloading trankit's %s model", folder.name)
    url = f"{MODELS_URL}/{folder.parent.name}/{folder.name}.zip"
    try:
        with open_bytes(url) as stream, zipfile.ZipFile(io.BytesIO(stream.read())) as archive:
            archive.extractall(folder)
    except (StepError, zipfile.BadZipFile) as error:
        raise StepError(
            f"cannot fetch trankit's model {folder.name} ({error}). Name a language as trankit "
            "does, such as english or german."
        ) from None
    (folder / f"{folder.name}.downloaded").touch()


class TrankitParser(LibraryParser):
    def __init__(self, python: Path, folder: Path, gpu: bool) -> None:
        worker = Path(__file__).with_name("trankit_worker.py")
        arguments = [folder.name, folder.parents[1], folder.parent.name, "gpu" if gpu else "cpu"]
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [python, "-I", worker, *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"},
        )
        self.close = weakref.finalize(self, _stop, self._process, self._log)
        if problem := self._receive():
            self.close()
            raise StepError(f"trankit cannot load its model {folder.name}. {problem}")

    def parse_pieces(self, texts: Sequence[str]) -> Iterator[list[Tree | str]]:
        for first in range(0, len(texts), _PIECES_A_REQUEST):
            self._send(texts[first : first + _PIECES_A_REQUEST])
            for sentences in self._receive():
                yield [tree_or_reason(*each) if each else "parser failed" for each in sentences]

    def _send(self, request: Sequence[str]) -> None:
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):  # `_receive` then reports the death.
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
            self._process.stdin.flush()

    def _receive(self) -> Any:
        assert self._process.stdout is not None
        line = self._process.stdout.readline()
        if line.endswith(b"\n"):
            return json.loads(line)
        status = self._process.wait()
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        raise StepError(
            f"trankit ended with status {status}. If memory ran out, use fewer workers. "
            f"Its last output:\n{self._log.read().decode(errors='replace')}"
        )


def _stop(process: subprocess.Popen[bytes], log: IO[bytes]) -> None:
    process.kill()
    process.communicate()
    log.close()


def _model_folder(model: str | None) -> Path:
    """trankit keeps a model in CACHE/ENCODER/LANGUAGE."""
    name = model or _DEFAULT_LANGUAGE
    folder = Path(name).absolute()
    if folder.parent.name in _ENCODERS and _is_complete(folder):
        return folder
    if Path(name).name == name and not name.startswith(("customized", ".")):
        return cache_folder("trankit") / _ENCODERS[0] / name
    raise StepError(
        f"{name} is no trankit model. Give a language, such as english, or a folder such as "
        "DIR/xlm-roberta-base/customized on which trankit.verify_customized_pipeline has run."
    )


def _is_complete(folder: Path) -> bool:
    """Whether the model has the marker without which trankit tries to download it."""
    return (folder / f"{folder.name}.downloaded").exists()
