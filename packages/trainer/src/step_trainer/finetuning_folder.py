"""Whether a folder can take a fine-tuning. This needs no model, so a mistake shows at once."""

import hashlib
import os

import msgspec
from msgspec.structs import asdict

from step_datagen import Pair, StepError
from step_trainer.data.pairs import Pairs
from step_trainer.fingerprints import earlier_run, require_same_settings
from step_trainer.settings import FinetunePlan, FinetuneSettings

_TEXTS = {"train_texts": "training", "dev_texts": "dev"}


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
    earlier = earlier_run(out, "finetune")
    if earlier is None:
        return
    for key, fingerprint in text_fingerprints(pairs, dev).items():
        if earlier.get(key) not in (None, fingerprint):
            raise StepError(
                f"the {_TEXTS[key]} pairs have changed since the run in {out} began. "
                "Choose another --out for the new pairs."
            )
    require_same_settings(earlier, asdict(settings), out)


def _fingerprint(pairs: Pairs) -> str:
    texts = []
    for pair in pairs:
        targets = pair.references if isinstance(pair, Pair) else [pair[1]]
        texts += [(pair[0], target) for target in targets]
    return hashlib.sha256(msgspec.json.encode(texts)).hexdigest()[:16]
