"""The folder of one analysis: its result, its figures, and its finished parts until it is done."""

import glob
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import msgspec

from step_datagen.storage import (
    Fingerprint,
    Folder,
    ResumableFolder,
    json_marker,
    require_ours,
    require_same,
    write_file,
    write_json,
)
from step_eval.heads.presentation.figures import figures_of
from step_eval.heads.results import SUFFIX, AnyResult, Head, read_result
from step_eval.heads.settings import AnalysisSettings

Out = str | os.PathLike[str] | None


class _OfModel(msgspec.Struct):
    model_weights: Fingerprint


class _OfRuns(msgspec.Struct):
    checkpoint: Fingerprint
    heads: list[Head]


class _Result(msgspec.Struct):
    version: int
    model: str
    settings: dict[str, Any]


class _AnalysisFolder(ResumableFolder):
    marker_types = _OfModel, _OfRuns

    def has_progress(self) -> bool:
        # A training folder within it guards its own settings.
        return any(name.endswith(".json") for name in self.work.sizes().keys() - {"settings.json"})


def require_own_names(out: str | os.PathLike[str], name: str, suffix: str = SUFFIX) -> None:
    """Refuse a folder in which the result or a figure of this analysis would replace a file."""
    begun = json_marker(f"unfinished-{name}/settings.json", *_AnalysisFolder.marker_types)
    names = glob.escape(name + suffix), f"{glob.escape(name)}-*.svg"
    require_ours(Folder(out), json_marker(name + suffix, _Result), begun, names=names, shown=out)


@contextmanager
def resume_analysis(
    out: Out, name: str, settings: dict[str, Any], suffix: str = SUFFIX
) -> Iterator[ResumableFolder]:
    """The folder for an analysis's finished parts. Without `out`, it is a temporary one."""
    with tempfile.TemporaryDirectory() if out is None else nullcontext(out) as top:
        require_own_names(top, name, suffix)
        path = Path(top, f"unfinished-{name}")
        with (parts := _AnalysisFolder(path, top)).claim(settings):
            yield parts
        shutil.rmtree(path)


def resume_settings(settings: AnalysisSettings, **inputs: object) -> dict[str, Any]:
    """All that decides a result: the settings but the device, and the inputs' fingerprints."""
    fields = msgspec.structs.asdict(settings)
    del fields["device"]
    return fields | inputs


def stored_result(out: Out, name: str, settings: dict[str, Any]) -> AnyResult | None:
    """The result of an earlier call, if any. One with other settings is refused."""
    if out is None:
        return None
    require_own_names(out, name)
    if not (path := Path(out, f"{name}{SUFFIX}")).exists():
        return None
    result = read_result(path)
    require_same(result.settings, settings, out)
    return result


def finished_result(out: Out, name: str, settings: dict[str, Any]) -> AnyResult | None:
    """The stored result of an analysis that never adds to it, and so needs none of its parts."""
    result = stored_result(out, name, settings)
    if result and out is not None and Path(out, f"unfinished-{name}").exists():
        with resume_analysis(out, name, settings):
            pass  # A kill came just after the result. Leaving the folder removes it.
    return result


def save_result(result: AnyResult, out: Out, name: str) -> None:
    """Write the figures as `NAME-FIGURE.svg`, then the numbers."""
    if out is not None:
        for figure, plot in figures_of(result).items():
            write_file(Path(out, f"{name}-{figure}.svg"), plot.svg.encode())
        write_json(Path(out, f"{name}{SUFFIX}"), result)
