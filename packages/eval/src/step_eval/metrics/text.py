"""Exact match, BLEU, TER and chrF."""

import logging
from collections.abc import Sequence
from functools import cache, lru_cache

from sacrebleu.metrics.bleu import BLEU
from sacrebleu.metrics.chrf import CHRF
from sacrebleu.metrics.ter import TER

from step_datagen.console.progress import Interval

_SLOW_WORDS = 300

_log = logging.getLogger(__name__)


def same_words(gold: str, prediction: str) -> bool:
    return gold.split() == prediction.split()


def bleu_and_ter(golds: Sequence[str], predictions: Sequence[str]) -> dict[str, float]:
    """Corpus scores with sacrebleu's defaults."""
    edits = length = 0.0
    progress = Interval()
    for number, (gold, prediction) in enumerate(zip(golds, predictions, strict=True), 1):
        if progress.due():
            _log.info("TER: answer %d of %d", number, len(golds))
        own_edits, own_length = _edits(gold, prediction)
        edits, length = edits + own_edits, length + own_length
    return bleu(golds, predictions) | {
        "ter": 100 * (edits / length if length else float(edits > 0))
    }


def bleu(golds: Sequence[str], predictions: Sequence[str]) -> dict[str, float]:
    # Rounding can exceed 100.
    return {"bleu": min(_bleu().corpus_score(predictions, [golds]).score, 100.0)}


def chrf(golds: Sequence[str], predictions: Sequence[str]) -> dict[str, float]:
    return {"chrf": CHRF().corpus_score(predictions, [golds]).score}


@cache
def signatures(names: tuple[str, ...] = ("bleu", "ter")) -> dict[str, str]:
    known = {"bleu": _bleu(), "ter": TER(), "chrf": CHRF()}
    metrics = {name: known[name] for name in names}
    for metric in metrics.values():
        metric.corpus_score([""], [[""]])  # the signature holds the number of references seen
    return {name: str(metric.get_signature()) for name, metric in metrics.items()}


def _bleu() -> BLEU:
    return BLEU(force=True)  # changes no score; silences the advice to detokenize


# TER is slow, and most answers repeat between epochs and between the strict and the lenient score.
@lru_cache(maxsize=1 << 16)
def _edits(gold: str, prediction: str) -> tuple[float, float]:
    if (words := max(len(gold.split()), len(prediction.split()))) >= _SLOW_WORDS:
        _log.info("TER of an answer of %d words, which can take a minute", words)
    result = TER().sentence_score(prediction, [gold])
    return result.num_edits, result.ref_length
