"""Uploading an export to the Hugging Face Hub."""

import logging
from pathlib import Path

from huggingface_hub import CommitOperationAdd, HfApi
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

from step_datagen.errors import StepError

log = logging.getLogger(__name__)


def require_repository_name(name: str) -> None:
    try:
        validate_repo_id(name)
    except ValueError:
        raise StepError(f"--push {name} names no repository. Write USER/NAME.") from None


def upload(files: list[Path], repository: str) -> None:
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
