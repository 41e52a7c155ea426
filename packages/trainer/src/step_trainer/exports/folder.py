"""The formats of an export, and its folder, which is written whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, get_args

from step_datagen import StepError
from step_datagen.storage import Folder, raising_os_errors, staged_folder, text_marker

Format = Literal["transformers", "ctranslate2", "ctranslate2-fp32"]
FORMATS: tuple[Format, ...] = get_args(Format)

_CONFIG_MARKS = {
    "transformers": '"step_export": true',
    "ctranslate2": '"step_export": "ctranslate2"',
}
"""What the config.json of an export for each runtime has."""


def runtime_of(format: Format) -> str:
    """The library that runs an export."""
    return format.removesuffix("-fp32")


@contextmanager
def export_folder(out: str | os.PathLike[str], format: Format, overwrite: bool) -> Iterator[Path]:
    """A folder to fill, whose files then move to `out`. Only one runtime's replace each other."""
    if format not in FORMATS:
        raise StepError(f"--format {format}: use one of {', '.join(FORMATS)}")
    has_card = text_marker("README.md", "Trained with the STEP toolkit")
    has_config = text_marker("config.json", _CONFIG_MARKS[runtime_of(format)])

    def is_export(folder: Folder) -> bool:
        # The config alone is no proof: it is copied into each model that is trained from an export.
        return has_card(folder) and has_config(folder)

    with (
        staged_folder(out, is_export, overwrite=overwrite, last="config.json") as staging,
        raising_os_errors(),
    ):
        yield staging
