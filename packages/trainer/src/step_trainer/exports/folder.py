"""The folder of an export, in either format: written whole, and uploaded on request."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from huggingface_hub import CommitOperationAdd, HfApi
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

from step_datagen import StepError
from step_datagen.storage import Folder, raising_os_errors, staged_folder, text_marker
from step_trainer.exports.ctranslate2_format import import_ctranslate2

Format = Literal["transformers", "ctranslate2"]

FORMATS = {"transformers": '"step_export": true', "ctranslate2": '"step_export": "ctranslate2"'}
"""What marks the config.json of each."""

log = logging.getLogger(__name__)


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
        try:
            validate_repo_id(push)
        except ValueError:
            raise StepError(f"--push {push} names no repository. Write USER/NAME.") from None

    def is_export(folder: Folder) -> bool:
        # The config alone is no proof: it is copied into each model that is trained from an export.
        has_card = text_marker("README.md", "Trained with the STEP toolkit")
        return has_card(folder) and text_marker("config.json", FORMATS[format])(folder)

    with staged_folder(out, is_export, overwrite=overwrite, last="config.json") as staging:
        with raising_os_errors(), _without_warning_of_untied_weights():
            yield staging
        files = [Path(out, file.name) for file in sorted(staging.iterdir())]
    if push:
        _upload(files, push)


def _upload(files: list[Path], repository: str) -> None:
    """A repository that does not exist is made private."""
    hub = HfApi()
    try:
        url = hub.create_repo(repository, private=True, exist_ok=True)
        additions = [CommitOperationAdd(file.name, file) for file in files]
        hub.create_commit(url.repo_id, additions, commit_message="Upload the model")
    except Exception as error:  # The hub's errors share no base class.
        reason = str(error).strip().partition("\n")[0]
        raise StepError(
            f"the export is written, but uploading it to {repository} failed ({reason}). "
            "Check `hf auth whoami`, and run this again with --overwrite."
        ) from None
    log.info("uploaded to %s", url)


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
