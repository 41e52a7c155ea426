"""Users' texts as ids, and the pairs of fine-tuning as batches and as a dev set."""

import hashlib
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from unicodedata import normalize

import msgspec

from step_datagen import Pair, StepError, same_text, trimmed
from step_datagen.storage import ShuffledShards
from step_trainer.data.examples import EncodedExample
from step_trainer.data.sources import BatchSource, StoredSource
from step_trainer.data.text_codec import TextCodec

Pairs = Sequence[tuple[str, str] | Pair]

MANY_PAIRS = 5
"""A model's card may name a token or a letter that at least so many different pairs share."""

_LONGEST_TEXT = 4096
"""In tokens. Attention's memory grows with the square of this."""
_LONGEST_TOKEN = 64
"""In characters. A text that must have too many tokens is refused without being encoded."""
_MANY_ESCAPES = 0.05
_MANY_NEW_WORDS = 0.4
_WORD = re.compile(r"\w+|\S")

log = logging.getLogger(__name__)


class EncodedPairs:
    """Pairs with one example for each reference. `encode` takes a text and its place."""

    def __init__(self, pairs: Pairs, name: str, encode: Callable[[str, str], list[int]]) -> None:
        self.pairs = _as_records(pairs, name)
        self.examples: list[EncodedExample] = []
        self.places: list[str] = []
        """Of each example."""
        for source, references, place in self.pairs:
            source_ids = encode(source, f"the source of {place}")
            for target in references:
                target_ids = encode(target, f"the target of {place}")
                self.examples.append(EncodedExample((), source_ids, target_ids))
                self.places.append(place)

    @property
    def fingerprint(self) -> str:
        """A short hash of the examples' ids."""
        ids = [(e.rule_ids, e.source_ids, e.target_ids) for e in self.examples]
        return hashlib.sha256(msgspec.msgpack.encode(ids)).hexdigest()[:16]

    @property
    def longest(self) -> tuple[int, int]:
        sources, targets = zip(*(example.lengths() for example in self.examples), strict=True)
        return max(sources), max(targets)

    @property
    def has_many_new_words(self) -> bool:
        return has_many_new_words(
            (pair.source, text) for pair in self.pairs for text in pair.references
        )

    def source(self, batch_size: int, seed: int) -> BatchSource:
        order = ShuffledShards([len(self.examples)], lambda _: self.examples, batch_size, [seed])
        return StoredSource(order, self.longest, self.fingerprint)

    def exact_match(self, outputs: Iterable[str]) -> float:
        """The percentage of outputs, one for each pair, that are one of its references."""
        right = sum(
            any(same_text(reference, output) for reference in pair.references)
            for pair, output in zip(self.pairs, outputs, strict=True)
        )
        return 100 * right / len(self.pairs)

    def note_overlap(self, train: "EncodedPairs") -> str:
        """Warn if these dev pairs share sources with `train`. Returns a note for their score."""
        trained = {tuple(pair.source.split()) for pair in train.pairs}
        count = sum(tuple(pair.source.split()) in trained for pair in self.pairs)
        if not count:
            return ""
        note = f"{count} of {len(self.pairs)} dev sources are in"
        log.warning("Warning: %s the training pairs, so dev scores are too high.", note)
        return f" ({note} training)"


def has_many_new_words(pairs: Iterable[tuple[str, str]]) -> bool:
    """Whether much of the targets is not in their sources, as in a parse or a translation."""
    new = 0
    total = 0
    for source, target in pairs:
        known = set(_WORD.findall(source.lower()))
        words = _WORD.findall(target.lower())
        new += sum(word not in known for word in words)
        total += len(words)
    return new > _MANY_NEW_WORDS * total


def clean_text(text: str) -> str:
    """`text` as a model gets it, in training and in predicting: composed, without outer space."""
    return normalize("NFC", trimmed(text))


def encode_text(codec: TextCodec, text: str, place: str, escaped: str) -> list[int]:
    """The ids for a model that was trained on these `escaped` characters.

    A text that is too long is refused, and named by `place`.
    """
    # Odd spacing would only confuse a model that was never trained on any.
    text = codec.plain_spaces(text, kept=escaped)
    is_hopeless = len(text) > _LONGEST_TOKEN * _LONGEST_TEXT
    ids = [] if is_hopeless else codec.encode(text)
    if is_hopeless or len(ids) > _LONGEST_TEXT:
        raise StepError(
            f"{place} has more than {_LONGEST_TEXT} tokens ({text[:40]!r}...). Split it up."
        )
    return ids


def escaped_in(pairs: Pairs, codec: TextCodec) -> set[str]:
    """The characters that are written as numbers, as far as the model's card may name them.

    It names a letter only if many pairs have it, since rare ones could spell a name. The log has
    the commonest signs, since each costs several tokens.
    """
    records = _as_records(pairs, "")
    texts = [text for pair in records for text in (pair.source, *pair.references)]
    escaped: Counter[str] = Counter()
    sources_with: defaultdict[str, set[str]] = defaultdict(set)
    for pair in records:
        characters = "".join(map(codec.escaped_characters, (pair.source, *pair.references)))
        escaped.update(characters)
        for character in characters:
            sources_with[character].add(pair.source)
    letters = sum(count for character, count in escaped.items() if character.isalpha())
    signs = [f"{c!r} ({count})" for c, count in escaped.most_common() if not c.isalpha()]
    shown = [f"letters ({letters})", *signs] if letters else signs
    if shown:
        log.info(
            "characters that the tokenizer lacks are written as numbers, most often %s",
            ", ".join(shown[:8]),
        )
    if letters > _MANY_ESCAPES * sum(map(len, texts)):
        log.warning(
            "Warning: the tokenizer lacks many letters of this text. A model that knows the "
            "script, such as google/mt5-base, will learn far better."
        )
    return {
        character
        for character in escaped
        if not character.isalpha() or len(sources_with[character]) >= MANY_PAIRS
    }


def _as_records(pairs: Pairs, name: str) -> list[Pair]:
    """Pairs that were made in Python are cleaned like those of a file."""
    records = []
    for number, pair in enumerate(pairs, 1):
        if isinstance(pair, Pair):
            records.append(pair)
        else:
            source = clean_text(pair[0])
            target = clean_text(pair[1])
            records.append(Pair(source, (target,), f"{name} pair {number}"))
    return records
