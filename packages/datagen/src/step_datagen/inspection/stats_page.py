"""`stats --html`: one self-contained page about a folder, with no script in it."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np
from msgspec.structs import asdict

from step_datagen.console.flags import flag_of
from step_datagen.console.pages import render_template
from step_datagen.console.progress import with_progress
from step_datagen.forest.forest import Forest
from step_datagen.forest.recursion import depth_counts
from step_datagen.formats.instances import Instance, Instances, ShardInstances
from step_datagen.formats.manifest import InstancesManifest, Manifest, TreesManifest
from step_datagen.formats.shards import InstanceShard, TreeShard, read_shard, sample_sentences
from step_datagen.inspection.summary import figures
from step_datagen.storage.folder import Folder
from treeops import Tree, draw

_BARS_IN_A_HISTOGRAM = 46
_MOST_SHARDS = 500  # About the paper's corpus. More would change no picture.
_MOST_SAMPLES = 8
_LONGEST_DRAWN = 100


@dataclass
class _Survey:
    """The distributions in a folder's shards, and some samples."""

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


def stats_page(folder: Folder, manifest: Manifest) -> str:
    found = figures(manifest)
    kind = f"{found['objective']} instances" if isinstance(manifest, InstancesManifest) else "trees"
    totals = {name: found.get(name) for name in ("documents", "sentences", "words", "instances")}
    return render_template(
        __package__,
        "stats_page.html",
        linear=float,
        logarithmic=math.log1p,
        mean=fmean,
        draw=draw,
        Counter=Counter,
        title=f"{folder.path.rpartition('/')[2]}: {kind}",
        totals=totals | found.get("splits", {}) | {n: found[n] for n in ("shards", "bytes")},
        found=found,
        settings=_as_flags(manifest),
        seen=_survey(folder, manifest),
        histogram=_histogram,
        describe=_describe,
    )


def _survey(folder: Folder, manifest: Manifest) -> _Survey:
    records = [manifest.shards[n] for n in _spread(len(manifest.shards), _MOST_SHARDS)]
    seen = _Survey(len(records))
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


def _as_flags(manifest: Manifest) -> list[str]:
    flags = []
    for name, setting in asdict(manifest.settings).items():
        for value in setting if isinstance(setting, tuple) else [setting]:
            if value is not None and value is not False:
                flags.append(flag_of(name) + f" {value}" * (value is not True))
    return flags


def _histogram(lengths: Counter[int]) -> dict[str, int]:
    """The count in each range of lengths, by the range's label."""
    width = math.ceil((max(lengths) - min(lengths) + 1) / _BARS_IN_A_HISTOGRAM)
    bins = {}
    for start in range(min(lengths), max(lengths) + 1, width):
        label = f"{start} to {start + width - 1}" if width > 1 else str(start)
        bins[label] = sum(lengths[length] for length in range(start, start + width))
    return bins


def _describe(tree: Tree | None, instance: Instance | None) -> dict[str, str]:
    if instance is None:
        return {"sentence": " ".join(tree.forms if tree else ())}
    rules, present = instance.rules.items(), tree.relations if tree else ()
    return {
        "source": instance.source,
        "rules for its relations": "  ".join(f"{r}={o}" for r, o in rules if r in present),
        "other rules": "  ".join(f"{r}={o}" for r, o in rules if r not in present),
        "target": instance.target,
    }
