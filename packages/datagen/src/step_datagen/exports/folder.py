"""The folder of an export, in either format: written whole, and uploaded on request."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from step_datagen.errors import StepError
from step_datagen.exports.ctranslate2_format import import_ctranslate2
from step_datagen.storage.folder import Folder
from step_datagen.storage.local_files import raising_os_errors
from step_datagen.storage.ownership import text_marker
from step_datagen.storage.staging import staged_folder
from step_datagen.storage.uploading import require_repository_name, upload

Format = Literal["transformers", "ctranslate2"]

FORMATS = {"transformers": '"step_export": true', "ctranslate2": '"step_export": "ctranslate2"'}
"""What marks the config.json of each."""


@contextmanager
def export_folder(
    out: str | os.PathLike[str], format: Format, push: str | None, overwrite: bool
) -> Iterator[Path]:
    """A folder to fill, whose files then move to `out`. Only the same format is overwritten."""
    if format not in FORMATS:
        raise StepError(f"--format {format}: use {' or '.join(FORMATS)}")
    if format == "ctranslate2":
        import_ctranslate2()
    if push:
        require_repository_name(push)

    def is_export(folder: Folder) -> bool:
        # The config alone is no proof: it is copied into each model that is trained from an export.
        has_card = text_marker("README.md", "Trained with the STEP toolkit")
        return has_card(folder) and text_marker("config.json", FORMATS[format])(folder)

    with staged_folder(out, is_export, overwrite=overwrite, last="config.json") as staging:
        with raising_os_errors(), _without_warning_of_untied_weights():
            yield staging
        files = [Path(out, file.name) for file in sorted(staging.iterdir())]
    if push:
        upload(files, push)


@contextmanager
def _without_warning_of_untied_weights() -> Iterator[None]:
    """transformers gives it on reading the export, whose output layer is its own on purpose."""

    def is_another(record: logging.LogRecord) -> bool:
        return "NOT tie them" not in record.getMessage()

    logger = logging.getLogger("transformers.modeling_utils")
    logger.addFilter(is_another)
    try:
        yield
    finally:
        logger.removeFilter(is_another)
