"""Several files of pairs as one training set, in which a later file corrects the earlier ones."""

import logging
from collections.abc import Iterable, Sequence

from step_datagen import Pair

log = logging.getLogger(__name__)


def with_corrections(files: Iterable[Sequence[Pair]]) -> list[Pair]:
    """The pairs of all files. Of a source that several have, only the last file's pairs count."""
    kept: list[Pair] = []
    replaced = 0
    for pairs in files:
        sources = {_words(pair) for pair in pairs}
        uncorrected = [pair for pair in kept if _words(pair) not in sources]
        replaced += len(kept) - len(uncorrected)
        kept = [*uncorrected, *pairs]
    if replaced:
        log.info("later files replace %d pairs of earlier ones, which have their sources", replaced)
    return kept


def _words(pair: Pair) -> tuple[str, ...]:
    return tuple(pair.source.split())
