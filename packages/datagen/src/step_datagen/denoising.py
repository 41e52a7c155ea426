"""T5's span corruption."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice, pairwise
from random import Random

from step_datagen.counts import Counts
from step_datagen.documents import read_documents
from step_datagen.folder import Folder
from step_datagen.held_out import split_of
from step_datagen.settings import GenerateSettings
from step_datagen.shards import InstanceShard, TreeShard, pack_ids, read_shard
from step_datagen.tokenizer import Tokenizer
from step_datagen.units import TreeUnit, Unit, UnitReader
from step_datagen.word_cache import WordCache

MOST_TOKENS = 80
_NOISE = 0.15
_MEAN_SPAN = 3


@dataclass
class DenoisingMaker:
    settings: GenerateSettings
    tokenizer: Tokenizer
    reader: UnitReader = field(default_factory=UnitReader)

    def __call__(self, unit: Unit) -> tuple[InstanceShard, Counts]:
        words = self._words
        width = words.id_bytes
        shard, counts = InstanceShard(id_bytes=width), Counts()
        texts = list(self._texts(unit, counts))
        words.prepare(chain.from_iterable(texts))
        sentinels = [pack_ids([token], width) for token in self.tokenizer.sentinel_ids]
        random = Random(f"{self.settings.seed}/{unit.name}").random
        kind = "sentence" if isinstance(unit, TreeUnit) else "document"
        kept = 0
        for text in texts:
            ids = b"".join(map(words.__getitem__, text))
            if not words.control.isdisjoint(text):
                counts.skip(f"{kind}: spells a control token")
            elif len(ids) < 2 * width:
                counts.skip(f"{kind}: under 2 tokens")
            else:
                kept += 1
                counts.words += len(text)
                unknown = sum(map(words.unknown.__getitem__, filter(words.unknown.get, text)))
                counts.note("unknown tokens in the text", unknown)
                split = split_of(text, self.settings.held_out)
                for piece in _pieces(ids, width):
                    source, target = _corrupt(piece, width, sentinels, random)
                    shard.add_source(source, split, 1)
                    shard.add_target(target)
        counts.sentences, counts.documents = (kept, 0) if kind == "sentence" else (0, kept)
        counts.instances = len(shard.target_lengths)
        return shard, counts

    @cached_property
    def _words(self) -> WordCache:
        return WordCache(self.tokenizer)

    def _texts(self, unit: Unit, counts: Counts) -> Iterator[Sequence[str]]:
        """The words of each document. Trees know no documents, so each sentence is one."""
        if isinstance(unit, TreeUnit):
            trees = read_shard(Folder(unit.url), unit.shard, TreeShard).trees()
            return (tree.forms for tree in islice(trees, unit.limit))
        documents = read_documents(unit, self.reader.read(unit), self.settings, counts)
        return (" ".join(paragraphs).split(" ") for paragraphs in documents)


def _pieces(ids: bytes, width: int) -> Iterator[bytes]:
    """As few pieces as the limit allows, of equal length, so that the last is no scrap."""
    length = len(ids) // width
    count = -(-length // MOST_TOKENS)
    cuts = (length * n // count * width for n in range(count + 1))
    return (ids[start:end] for start, end in pairwise(cuts))


def _corrupt(
    ids: bytes, width: int, sentinels: Sequence[bytes], random: Callable[[], float]
) -> tuple[bytes, bytes]:
    """Kept and hidden spans alternate, starting with a kept one, as in T5's own pre-training."""
    length = len(ids) // width
    noise = max(1, round(length * _NOISE))
    spans = min(max(1, round(noise / _MEAN_SPAN)), len(sentinels))
    kept_spans = _random_parts(length - noise, spans, random)
    hidden_spans = _random_parts(noise, spans, random)
    source: list[bytes] = []
    target: list[bytes] = []
    end = 0
    for sentinel, kept, hidden in zip(sentinels, kept_spans, hidden_spans, strict=False):
        start, middle, end = end, end + kept * width, end + (kept + hidden) * width
        source += ids[start:middle], sentinel
        target += sentinel, ids[middle:end]
    return b"".join(source), b"".join(target)


def _random_parts(total: int, count: int, random: Callable[[], float]) -> list[int]:
    """`count` positive numbers that add up to `total`, every such list being equally likely."""
    places = list(range(1, total))
    cuts = sorted(places.pop(int(random() * len(places))) for _ in range(count - 1))
    return [end - start for start, end in pairwise([0, *cuts, total])]
