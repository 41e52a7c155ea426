"""Which sentences are labelled already, without a trace of them in the model's folder.

A hash of a short text gives the text away to whoever can guess it. So fine-tuning leaves keyed
hashes of its sources in the user's cache, and the key in the model's card. Neither tells anything
without the other, and only the card travels with the model.
"""

import hashlib
import logging
from collections.abc import Iterable, Sequence

import msgspec
from msgspec.structs import replace

from step_datagen import StepError
from step_datagen.storage import Folder, cache_folder
from step_trainer.formats.model_card import ModelCard
from step_trainer.labelling.near_copies import copy_keys, hash_of

_CACHE = "labelled-1"
_HASH_BYTES = 8

log = logging.getLogger(__name__)


class Labelled:
    """The sources that a model was fine-tuned on and some `others`, with their near-copies."""

    def __init__(self, card: ModelCard, others: Sequence[str] = ()) -> None:
        self._others = {key for source in others for key in copy_keys(source)}
        found = {secret: _read(secret) for secret in card.source_keys}
        self._trained = {secret: hashes for secret, hashes in found.items() if hashes}
        self.has_record = bool(found) and all(found.values())
        """Whether this machine knows the sources of each of the model's fine-tunings."""

    def __contains__(self, text: str) -> bool:
        keys = copy_keys(text)
        return not self._others.isdisjoint(keys) or any(
            not hashes.isdisjoint(_keyed(secret, keys)) for secret, hashes in self._trained.items()
        )


def count_trained_on(card: ModelCard, sources: Iterable[str]) -> int | None:
    """How many the model was fine-tuned on, near-copies included. None without a record."""
    labelled = Labelled(card)
    return sum(source in labelled for source in sources) if labelled.has_record else None


def remember_sources(card: ModelCard, sources: Sequence[str]) -> ModelCard:
    """Note that the model of `card` is fine-tuned on `sources`. Returns the card with their key."""
    secret = hashlib.sha256(msgspec.json.encode(sources)).hexdigest()[:32]
    hashes = {keyed for source in sources for keyed in _keyed(secret, copy_keys(source))}
    try:
        Folder(cache_folder(_CACHE)).write(_file_name(secret), b"".join(sorted(hashes)))
    except StepError as error:  # Training does not need the cache.
        log.info("%s, so suggest will need --labelled", error)
    return replace(card, source_keys=tuple(dict.fromkeys([*card.source_keys, secret])))


def _read(secret: str) -> set[bytes]:
    try:
        data = (cache_folder(_CACHE) / _file_name(secret)).read_bytes()
    except OSError:
        return set()
    return {data[start : start + _HASH_BYTES] for start in range(0, len(data), _HASH_BYTES)}


def _keyed(secret: str, keys: Iterable[int]) -> set[bytes]:
    return {hash_of(f"{secret} {key}").to_bytes(_HASH_BYTES) for key in keys}


def _file_name(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()[:32]
