"""The distributions in a folder's shards, and some samples."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from step_datagen.console.progress import with_progress
from step_datagen.forest.forest import Forest
from step_datagen.forest.recursion import depth_counts
from step_datagen.formats.instances import Instance, Instances, ShardInstances
from step_datagen.formats.manifest import Manifest, TreesManifest
from step_datagen.formats.shards import InstanceShard, TreeShard, read_shard, sample_sentences
from step_datagen.storage.folder import Folder
from treeops import Tree

_MOST_SHARDS = 500  # About the paper's corpus. More would change no picture.
_MOST_SAMPLES = 8
_LONGEST_DRAWN = 100


@dataclass
class Survey:
    shards: int
    lengths: dict[str, Counter[int]] = field(default_factory=lambda: defaultdict(Counter))
    depths: dict[str, Counter[int]] = field(default_factory=lambda: defaultdict(Counter))
    operations: Counter[str] = field(default_factory=Counter)
    samples: list[tuple[Tree | None, Instance | None]] = field(default_factory=list)

    def add_trees(self, forest: Forest) -> None:
        self.lengths["Words in a sentence"].update(forest.lengths.tolist())
        self._add_depths(depth_counts(forest))
        trees = forest.take(sample_sentences(forest)).trees()
        self.samples += [(tree, None) for tree in trees if len(tree) <= _LONGEST_DRAWN]

    def add_instances(self, shard: InstanceShard, origin: Instances) -> None:
        self.lengths["Tokens in a source"].update(shard.source_lengths)
        self.lengths["Tokens in a target"].update(shard.target_lengths)
        self.lengths["Rules in a transformation"].update(shard.rule_counts)
        self._add_depths(shard.depths)
        used = Counter(shard.rule_operations)
        if origin.objective == "simple-step":
            used.update(shard.named_tasks or ())
            for sentinel, count in Counter(shard.sentinels).items():
                used[origin._vocabulary.sentinel_ids.index(sentinel)] = count
        self.operations.update({o.name: used[n] for n, o in enumerate(origin.operations)})
        instances = ShardInstances(origin, shard)
        trees = shard.sample_trees.forest().trees()
        with_trees = [(t, instances[n]) for t, n in zip(trees, shard.sample_instances, strict=True)]
        self.samples += with_trees or [(None, instance) for instance in instances[:2]]

    def _add_depths(self, depths: dict[str, dict[int, int]]) -> None:
        for kind, counts in depths.items():
            self.depths[kind].update(counts)


def survey(folder: Folder, manifest: Manifest) -> Survey:
    records = [manifest.shards[n] for n in _spread(len(manifest.shards), _MOST_SHARDS)]
    seen = Survey(len(records))
    origin = None if isinstance(manifest, TreesManifest) else Instances(folder.url)
    for record in with_progress(records, "read", "shard", len(records)):
        if origin is None:
            seen.add_trees(read_shard(folder, record, TreeShard).forest())
        else:
            seen.add_instances(read_shard(folder, record, InstanceShard), origin)
    seen.samples = [seen.samples[n] for n in _spread(len(seen.samples), _MOST_SAMPLES)]
    return seen


def _spread(count: int, most: int) -> list[int]:
    return list(np.linspace(0, count - 1, min(count, most), dtype=int))
