"""`verify`: is a folder whole, and does it hold what its manifest says?"""

import os
from collections.abc import Iterator

import numpy as np
from zstandard import ZstdError

from step_datagen.console.progress import with_progress
from step_datagen.errors import StepError
from step_datagen.formats.manifest import SPLITS, InstancesManifest, ShardRecord, read_manifest
from step_datagen.formats.shards import SUFFIX, InstanceShard, TreeShard, read_shard
from step_datagen.storage.folder import Folder
from step_datagen.tokens.vocabulary import Vocabulary, id_type

_MOST_NAMED = 20


def verify(folder: str | os.PathLike[str]) -> None:
    """Read every shard, and raise a `StepError` that names each fault."""
    where = Folder(folder)
    manifest = read_manifest(where)
    listed = {record.name for record in manifest.shards}
    faults = [
        f"{where}/{name} is not in the manifest."
        for name in sorted(where.sizes())
        if name.endswith(SUFFIX) and name not in listed
    ]
    if isinstance(manifest, InstancesManifest):
        promised = manifest.counts.instances
        vocabulary_size = len(Vocabulary.read(where, manifest.tokenizer.fingerprint).pieces)
    else:
        promised = manifest.counts.sentences
    if promised != sum(record.count for record in manifest.shards):
        faults.append(f"The manifest counts {promised:,}, which is not the sum of its shards.")
    for record in with_progress(manifest.shards, "verify", "shard", len(manifest.shards)):
        try:
            if isinstance(manifest, InstancesManifest):
                shard = read_shard(where, record, InstanceShard)
                fault = next(_instance_faults(shard, record, manifest, vocabulary_size), None)
            else:
                fault = _tree_fault(read_shard(where, record, TreeShard), record)
            if fault:
                faults.append(f"{where}/{record.name}: {fault}.")
        except StepError as error:
            faults.append(str(error))
    if faults:
        more = [f"And {len(faults) - _MOST_NAMED} more."] if len(faults) > _MOST_NAMED else []
        raise StepError("\n  ".join([f"{where} is damaged:", *faults[:_MOST_NAMED], *more]))


def _tree_fault(shard: TreeShard, record: ShardRecord) -> str | None:
    try:
        count = sum(1 for _ in shard.forest(whole=True).trees())
    except (ValueError, IndexError, ZstdError) as error:
        return str(error)
    return None if count == record.count else f"it has {count} trees, not {record.count}"


def _instance_faults(
    shard: InstanceShard, record: ShardRecord, manifest: InstancesManifest, vocabulary_size: int
) -> Iterator[str]:
    """Each check relies on those before it, so only the first fault is to be taken."""
    instances = len(shard.target_lengths)
    if (
        not len(shard.source_lengths) == len(shard.splits) == len(shard.group_sizes)
        or sum(shard.group_sizes) != instances
        or len(shard.rule_counts) + len(shard.sentinels or shard.named_tasks or ())
        not in (0, instances)
        or sum(shard.source_lengths) * shard.id_bytes != len(shard.sources)
        or sum(shard.target_lengths) * shard.id_bytes != len(shard.targets)
        or not sum(shard.rule_counts) == len(shard.rule_relations) == len(shard.rule_operations)
    ):
        yield "its columns differ in length"
    tokens = np.frombuffer(shard.sources + shard.targets, id_type(shard.id_bytes))
    for what, ids, count in (
        ("token", tokens, vocabulary_size),
        ("relation", shard.rule_relations, len(manifest.relations)),
        ("operation", shard.rule_operations, len(manifest.operations)),
        ("task", shard.named_tasks or [], len(manifest.tokenizer.task_names)),
        ("split", shard.splits, len(SPLITS)),
    ):
        if len(ids) and not 0 <= np.min(ids) <= np.max(ids) < count:
            yield f"a {what} id is out of range"
    if shard.split_sizes() != (record.count, record.dev, record.test):
        yield "its counts differ from the manifest's"
