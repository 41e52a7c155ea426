"""The file in which a user corrects the suggestions, and which `finetune` then takes as it is."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from step_datagen import StepError, write_pairs
from step_trainer.decoding.answers import Answer

log = logging.getLogger(__name__)


def require_new_sheet(out: str | os.PathLike[str]) -> None:
    """Refuse a name that is taken, that `finetune` would misread, or that cannot be written."""
    path = Path(out)
    if os.path.lexists(path):
        raise StepError(f"{out} exists, and may hold your corrections. Choose another --out.")
    if path.suffix.lower() != ".tsv" or "://" in os.fspath(out):
        raise StepError(f"--out must be a local file whose name ends in .tsv, not {out}")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise StepError(f"cannot write {out}: {folder} is no folder that you may write to")


def write_sheet(out: str | os.PathLike[str], answers: Sequence[Answer]) -> None:
    require_new_sheet(out)  # Again, since the work took a while.
    write_pairs(out, map(_row, answers))
    log.info(
        "wrote %d pairs to %s. Correct their targets, and add the file to finetune's --train.",
        len(answers),
        out,
    )


def _row(answer: Answer) -> dict[str, str | float]:
    # The source is less work to correct than a loop, and a pair needs a target.
    is_usable = answer.output.strip() and not answer.cut
    return {
        "source": answer.source,
        "target": answer.output if is_usable else answer.source,
        "probability": round(answer.probability, 3) if is_usable else 0.0,
        "marks": "; ".join(mark.reason for mark in answer.marks),
        "place": answer.place.encode(errors="replace").decode(),  # A file's name may be no UTF-8.
    }
