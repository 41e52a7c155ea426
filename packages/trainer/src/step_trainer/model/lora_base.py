"""The base of a LoRA model must stay as it is, and a training folder changes as its run goes on."""

import logging
import os
from contextlib import suppress
from pathlib import Path

log = logging.getLogger(__name__)


def lasting_home(home: str, fingerprint: str) -> str:
    """`home` or, for a training folder or its checkpoint, hard links to its model's files."""
    folder = Path(home)
    run = folder.parent.parent if folder.parent.name == "checkpoints" else folder
    if not (run / "run.json").is_file():
        return home
    kept = run / "lora-bases" / fingerprint
    try:
        kept.mkdir(parents=True, exist_ok=True)
        for file in folder.iterdir():
            if file.name.startswith(
                ("model", "config", "generation", "tokenizer", "spiece", "vocab", "merges")
            ):
                with suppress(FileExistsError):
                    os.link(file, kept / file.name)
    except OSError as error:
        log.warning("Warning: the new model is lost if the run in %s goes on (%s).", run, error)
        return home
    return str(kept)
