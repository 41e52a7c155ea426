"""Warnings about input that gives a result, but hardly the one that the user wants."""

import logging
from collections import Counter
from collections.abc import Mapping

from step_datagen.formats.counts import (
    BAD_LINE,
    BAD_SENTENCE,
    NO_FORMS,
    NOT_ENGLISH,
    UNKNOWN_TOKENS,
    Counts,
)

# These make up a fifth of English text, and are rare or unknown in other languages.
_ENGLISH_WORDS = (
    "the and of to that it with you this are be have not they we she his her from by at but or "
    "what my your would will there their"
)
_LEAST_ENGLISH_SHARE, _FEWEST_WORDS_TO_TELL = 0.05, 30
_LARGE_SHARE, _MANY_UNKNOWN_TOKENS = 0.2, 0.05
_MANY_LOST = 0.1

logger = logging.getLogger(__name__)


def looks_foreign(word_counts: Mapping[str, int]) -> bool:
    """Whether a text with these words is likely not English."""
    lower: Counter[str] = Counter()
    for word, count in word_counts.items():
        lower[word.lower()] += count * word.isalpha()
    english = sum(lower[word] for word in _ENGLISH_WORDS.split())
    return lower.total() >= _FEWEST_WORDS_TO_TELL and english < _LEAST_ENGLISH_SHARE * lower.total()


def warn_about(counts: Counts) -> None:
    """Log a warning for each sign of wrong input in a job's counts."""
    skipped, noted = Counter(counts.skipped), Counter(counts.noted)
    for reason, kept, meaning in (
        (BAD_LINE, counts.documents, "lines are bad. Check the file and --input-format"),
        (BAD_SENTENCE, counts.sentences, "sentences are faulty. Check that the file is CoNLL-U"),
        (
            NO_FORMS,
            counts.sentences,
            "sentences have _ for every word. Merge the treebank's text in",
        ),
    ):
        if skipped[reason] > _LARGE_SHARE * (total := kept + skipped[reason]):
            logger.warning(f"Warning: {skipped[reason]:,} of {total:,} {meaning}.")
    if noted[NOT_ENGLISH] > _LARGE_SHARE * counts.words:
        logger.warning(
            f"Warning: {noted[NOT_ENGLISH]:,} words are in text that does not look like English, "
            "and the parser's model is for English. Train one with train-parser, or use "
            "--parser udpipe or trankit with the language as --model."
        )
    lost, tried = sum(counts.lost_by_length.values()), sum(counts.tried_by_length.values())
    if lost > _MANY_LOST * tried:
        logger.warning(
            f"Warning: {lost / tried:.0%} of the instances fall to the length limits, mostly those "
            "of long sentences. Raise --max-target-tokens and --max-source-tokens to keep them."
        )
    unknown = sum(count for what, count in noted.items() if what.startswith(UNKNOWN_TOKENS))
    if unknown > _MANY_UNKNOWN_TOKENS * counts.words:
        logger.warning(
            f"Warning: {counts.words:,} words have {unknown:,} unknown tokens, which no model can "
            "copy. Use a tokenizer and a model that know this script, such as google/mt5-base."
        )
