"""Samples of instances, held-out sentences first. They wait in temporary files, not in memory."""

import hashlib
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path

import msgspec

from step_datagen import StepError, read_trees, split_of
from step_datagen.console import progress_bar
from step_datagen.storage import Paths
from step_eval.heads.probing.instances import LIMITS, AlignedInstance, InstanceMaker
from step_eval.heads.results import Coverage
from step_eval.heads.settings import FindSettings, MaskSettings, SyntheticSettings
from step_trainer.analysis import EncodedExample
from treeops import Tree

Chooser = Callable[[Tree, str], Mapping[str, str] | None]
"""From a tree and a seed to its rules; None leaves the tree out."""


class Sample:
    def __init__(self, folder: Path, limit: int) -> None:
        folder.mkdir()
        self._limit = limit
        self._files = {True: folder / "held-out", False: folder / "others"}
        self._counts = {True: 0, False: 0}
        for path in self._files.values():
            path.touch()

    def __len__(self) -> int:
        return min(self._limit, sum(self._counts.values()))

    def __iter__(self) -> Iterator[AlignedInstance]:
        return map(msgspec.json.Decoder(AlignedInstance).decode, self._lines())

    def examples(self) -> Iterator[EncodedExample]:
        return (instance.example for instance in self)

    @property
    def coverage(self) -> Coverage:
        return Coverage(len(self), len(self) - self._counts[True])

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for instance in self:
            digest.update(_hashed(instance))
        return digest.hexdigest()[:16]

    def wants(self, held_out: bool) -> bool:
        return (self._counts[True] if held_out else len(self)) < self._limit

    def add(self, instance: AlignedInstance, held_out: bool) -> None:
        with self._files[held_out].open("ab") as file:
            file.write(msgspec.json.encode(instance) + b"\n")
        self._counts[held_out] += 1

    def _lines(self) -> Iterator[bytes]:
        with self._files[True].open("rb") as first, self._files[False].open("rb") as then:
            yield from islice(chain(first, then), self._limit)


def _hashed(instance: AlignedInstance) -> bytes:
    """Stored results are bound to these bytes, so they hold no tags, and gain no later field."""
    tree = {n: getattr(instance.tree, n) for n in ("forms", "heads", "relations", "lemmas")}
    tree |= dict.fromkeys(["upos", "xpos", "features", "misc"]) | {"multiwords": [], "comments": []}
    fields = msgspec.structs.asdict(instance) | {"tree": tree, "example": instance.example[:3]}
    return msgspec.json.encode(fields) + b"\n"


@contextmanager
def draw_samples(
    trees: Paths,
    maker: InstanceMaker,
    choosers: Sequence[Chooser],
    settings: FindSettings | MaskSettings | SyntheticSettings,
) -> Iterator[list[Sample]]:
    """A sample for each chooser, from one reading of the trees. The first must not be empty."""
    with tempfile.TemporaryDirectory(prefix="step-heads-") as folder:
        samples = [Sample(Path(folder, str(n)), settings.limit) for n in range(len(choosers))]
        both = list(zip(samples, choosers, strict=True))
        wanting = {True: both, False: both}
        with progress_bar("choosing sentences", " sentences", 0) as bar:
            bar.leave = False
            for number, tree in enumerate(read_trees(trees)):
                bar.update()
                if not (settings.min_words or 1) <= len(tree) <= (settings.max_words or len(tree)):
                    continue
                held_out = split_of(tree.forms, maker.card.held_out or 0) != "train"
                for sample, choose in wanting[held_out]:
                    rules = choose(tree, f"{settings.seed} {number}")
                    if rules is not None and (instance := maker.make(tree, rules)):
                        sample.add(instance, held_out)
                wanting[held_out] = [pair for pair in wanting[held_out] if pair[0].wants(held_out)]
                if not wanting[True]:
                    break
        if not samples[0]:
            raise StepError(
                f"--trees has no sentence that this model can take. One needs {LIMITS}, and "
                f"relations that the model knows, such as {', '.join(maker.card.relations[:5])}. "
                "--min-words and --max-words also apply."
            )
        yield samples
