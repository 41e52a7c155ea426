"""Whether a folder can take a fine-tuning. This needs no model, so a mistake shows at once."""

import hashlib
import os
from typing import Any

import msgspec
from msgspec.structs import asdict

from step_datagen import Pair, StepError
from step_datagen.storage import require_same
from step_trainer.data.pairs import Pairs
from step_trainer.formats.checkpoint_folder import CheckpointFolder
from step_trainer.settings import FinetunePlan, FinetuneSettings

_TEXTS = {"train_texts": "training", "dev_texts": "dev"}


def begun_settings(folder: CheckpointFolder) -> dict[str, Any] | None:
    """Those of the run that the folder holds, if it holds one."""
    folder.require_no_other_files()
    has_begun = folder.work.has(folder.settings_file) and folder.has_progress()
    return dict(folder.read_settings()) if has_begun else None


def text_fingerprints(pairs: Pairs, dev: Pairs | None) -> dict[str, str]:
    """Short hashes of the pairs, under the names that a run stores them by."""
    return {"train_texts": _fingerprint(pairs), "dev_texts": _fingerprint(dev or [])}


def require_resumable(
    out: str | os.PathLike[str],
    pairs: Pairs,
    dev: Pairs | None,
    settings: FinetuneSettings | FinetunePlan,
) -> None:
    """Refuse a folder that holds other files, or a run on other pairs or with other settings."""
    earlier = begun_settings(CheckpointFolder(out))
    if earlier is None:
        return
    if earlier["command"] != "finetune":
        raise StepError(f"{out} holds a run of {earlier['command']}. Choose another --out.")
    for key, fingerprint in text_fingerprints(pairs, dev).items():
        if earlier.get(key) not in (None, fingerprint):
            raise StepError(
                f"the {_TEXTS[key]} pairs have changed since the run in {out} began. "
                "Choose another --out for the new pairs."
            )
    comparable = {
        name: value
        for name, value in asdict(settings).items()
        if value is not None and earlier.get(name) is not None
    }
    require_same({name: earlier[name] for name in comparable}, comparable, out)


def _fingerprint(pairs: Pairs) -> str:
    texts = []
    for pair in pairs:
        targets = pair.references if isinstance(pair, Pair) else [pair[1]]
        texts += [(pair[0], target) for target in targets]
    return hashlib.sha256(msgspec.json.encode(texts)).hexdigest()[:16]
