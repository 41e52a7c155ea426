"""BLEU, TER and chrF, as sacrebleu computes them."""

import logging
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import chain
from typing import Any

from sacrebleu.metrics.bleu import BLEU
from sacrebleu.metrics.chrf import CHRF
from sacrebleu.metrics.ter import TER

from step_datagen.console import Interval
from step_eval.metrics.counts import Counts, References
from step_eval.metrics.words import WORD, bleu_tokenizer, count_words

_SLOW_WORDS = 300

_log = logging.getLogger(__name__)


def count_matches(name: str, references: References, predictions: Sequence[str]) -> Counts:
    """The counts for `bleu`, `ter` or `chrf`. The references' script chooses the tokenizer."""
    tokenizer = bleu_tokenizer(chain.from_iterable(references))
    counts: list[Sequence[float]] = []
    progress = Interval()
    for golds, prediction in zip(references, predictions, strict=True):
        if progress.due():
            _log.info("%s: answer %d of %d", name.upper(), len(counts) + 1, len(references))
        counts.append(_count(name, tokenizer, tuple(golds), prediction))
    metric = _metric(name, tokenizer)

    def scores_of(totals: list[float]) -> dict[str, float]:
        value = metric._compute_score_from_stats(totals).score
        return {name: min(value, 100.0) if name == "bleu" else value}  # Rounding can exceed 100.

    sizes = set(map(len, references))
    metric.num_refs = sizes.pop() if len(sizes) == 1 else -1
    signature = str(metric.get_signature())
    if name == "ter" and tokenizer == "char":
        signature = signature.replace("tok:", "tok:char+")
    return Counts(counts, scores_of, {name: signature})


@cache
def _metric(name: str, tokenizer: str) -> Any:
    if name == "bleu":
        return BLEU(tokenize=tokenizer, force=True)  # `force` silences the advice to detokenize.
    if name == "ter":
        return TER(normalized=tokenizer == "zh", asian_support=tokenizer == "zh")
    return CHRF()


# TER is slow, and most answers repeat between epochs and between the strict and the lenient score.
@lru_cache(maxsize=1 << 16)
def _count(name: str, tokenizer: str, golds: tuple[str, ...], prediction: str) -> Sequence[float]:
    texts = [prediction, *golds]
    if name == "ter":
        if (words := max(map(count_words, texts))) >= _SLOW_WORDS:
            _log.info("TER of an answer of %d words, which can take a minute", words)
        if tokenizer == "char":  # TER's own tokenizer splits only Han.
            texts = [" ".join(WORD.findall(text)) for text in texts]
    # sacrebleu's significance tests take their counts from the same two methods.
    counts: list[Sequence[float]] = _metric(name, tokenizer)._extract_corpus_statistics(
        texts[:1], [[gold] for gold in texts[1:]]
    )
    return counts[0]
