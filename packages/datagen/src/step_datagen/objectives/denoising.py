"""The objective that keeps a model's language: T5's span corruption, or the model's own.

An encoder-decoder with sentinels gets T5's, and one with `<mask>` BART's text infilling. Any other
model gets next-token prediction.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count, pairwise
from random import Random

import numpy as np

from step_datagen.corpus.documents import read_documents
from step_datagen.corpus.paragraphs import LONGEST_PARAGRAPH
from step_datagen.corpus.units import TreeUnit, Unit, UnitReader
from step_datagen.formats.counts import UNKNOWN_TOKENS, Counts
from step_datagen.formats.manifest import SPLITS
from step_datagen.formats.shards import InstanceShard
from step_datagen.objectives.splits import split_of
from step_datagen.settings import GenerateSettings
from step_datagen.tokens.text_encoder import TextEncoder
from step_datagen.tokens.word_cache import WordCache

MOST_TOKENS = 80
_NOISE = 0.15
_MEAN_SPAN = 3


class DenoisingMaker:
    def __init__(self, settings: GenerateSettings, tokenizer: TextEncoder) -> None:
        self.settings = settings
        self.tokenizer = tokenizer
        self.reader = UnitReader()
        self._words = WordCache(tokenizer)
        width = self._words.id_bytes
        self._sentinels = [mark.to_bytes(width, "little") for mark in _span_marks(tokenizer)]

    def __call__(self, unit: Unit) -> tuple[InstanceShard, Counts]:
        shard = InstanceShard(id_bytes=self._words.id_bytes)
        counts = Counts()
        positions: dict[str, int] = defaultdict(count().__next__)
        documents = [
            (text, np.fromiter(map(positions.__getitem__, text), int, len(text)))
            for text in self._texts(unit, counts)
        ]
        table = self._words.table(list(positions))
        kind = "sentence" if isinstance(unit, TreeUnit) else "document"
        kept = 0
        for text, words in documents:
            ids = table.encode(words, np.array([len(words)]))
            if table.control[words].any():
                counts.skip(f"{kind}: spells a control token")
            elif len(ids) < 2:
                counts.skip(f"{kind}: under 2 tokens")
            else:
                kept += 1
                counts.words += len(text)
                counts.note(f"{UNKNOWN_TOKENS}text", int(table.unknown[words].sum()))
                self._add(
                    shard, ids.tobytes(), SPLITS.index(split_of(text, self.settings.held_out))
                )
        if kind == "sentence":
            counts.sentences = kept
        else:
            counts.documents = kept
        counts.instances = len(shard.target_lengths)
        return shard, counts

    def _texts(self, unit: Unit, counts: Counts) -> Iterable[Sequence[str]]:
        """The words of each document. Trees know no documents, so each sentence is one."""
        if isinstance(unit, TreeUnit):
            forest = unit.read()
            return forest.texts(forest.forms)
        documents = read_documents(unit, self.reader.read(unit), self.settings, counts)
        texts = [" ".join(document.paragraphs).split(" ") for document in documents]
        # The tokenizer needs 200 bytes for each character of a word.
        kept = [text for text in texts if max(map(len, text)) <= LONGEST_PARAGRAPH]
        reason = f"document: a word of over {LONGEST_PARAGRAPH:,} characters"
        counts.skip(reason, len(texts) - len(kept))
        return kept

    def _add(self, shard: InstanceShard, ids: bytes, split: int) -> None:
        # Seeded by the document, so that it does not matter where units are cut.
        random = Random(b"%d/%b" % (self.settings.seed, ids)).random
        for piece in _pieces(ids, shard.id_bytes):
            source = b""
            target = piece
            if self._sentinels:
                source, spans = _corrupt(piece, shard.id_bytes, self._sentinels, random)
                target = spans if self.tokenizer.sentinel_ids else piece
            shard.sources += source
            shard.source_lengths.append(len(source) // shard.id_bytes)
            shard.splits.append(split)
            shard.group_sizes.append(1)
            shard.targets += target
            shard.target_lengths.append(len(target) // shard.id_bytes)


def _span_marks(tokenizer: TextEncoder) -> Sequence[int]:
    """The tokens that stand for the hidden spans, in order. None for next-token prediction."""
    marks: Sequence[int] = tokenizer.sentinel_ids
    if not marks and tokenizer.mask_id is not None:
        marks = [tokenizer.mask_id] * MOST_TOKENS
    # Gemma has `<mask>` too, and was never trained to fill it in.
    return marks if marks and tokenizer.is_for_encoder_decoder() else []


def _pieces(ids: bytes, width: int) -> Iterator[bytes]:
    """Cut into as few pieces as the limit allows, all of about the same length."""
    length = len(ids) // width
    number = -(-length // MOST_TOKENS)
    cuts = (length * n // number * width for n in range(number + 1))
    return (ids[start:end] for start, end in pairwise(cuts))


def _corrupt(
    ids: bytes, width: int, sentinels: Sequence[bytes], random: Callable[[], float]
) -> tuple[bytes, bytes]:
    """Kept and hidden spans alternate, from a kept one to a kept one that may be empty.

    T5's own code always hides the end, which of a sentence is only ever its full stop.
    """
    length = len(ids) // width
    noise = max(1, round(length * _NOISE))
    spans = min(max(1, round(noise / _MEAN_SPAN)), len(sentinels))
    kept_spans = _random_parts(length - noise + 1, spans + 1, random)
    hidden_spans = _random_parts(noise, spans, random)
    source: list[bytes] = []
    target: list[bytes] = []
    end = 0
    for sentinel, kept, hidden in zip(sentinels, kept_spans, hidden_spans, strict=False):
        start = end
        middle = start + kept * width
        end = middle + hidden * width
        source += ids[start:middle], sentinel
        target += sentinel, ids[middle:end]
    return b"".join([*source, ids[end:]]), b"".join(target)


def _random_parts(total: int, number: int, random: Callable[[], float]) -> list[int]:
    """`number` positive numbers that add up to `total`, every such list being equally likely."""
    places = list(range(1, total))
    cuts = sorted(places.pop(int(random() * len(places))) for _ in range(number - 1))
    return [end - start for start, end in pairwise([0, *cuts, total])]
