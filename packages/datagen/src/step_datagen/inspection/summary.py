"""What a folder holds, from its manifest alone."""

from typing import Any

from step_datagen.formats.counts import losses_by_length
from step_datagen.formats.manifest import InstancesManifest, Manifest


def figures(manifest: Manifest) -> dict[str, Any]:
    """The object that `stats --json` prints."""
    counts = manifest.counts
    found: dict[str, Any] = {
        "documents": counts.documents,
        "sentences": counts.sentences,
        "words": counts.words,
    }
    if isinstance(manifest, InstancesManifest):
        dev = sum(shard.dev for shard in manifest.shards)
        test = sum(shard.test for shard in manifest.shards)
        found |= {
            "objective": manifest.settings.objective,
            "instances": counts.instances,
            "splits": {"train": counts.instances - dev - test, "dev": dev, "test": test},
        }
    return found | {
        "shards": len(manifest.shards),
        "bytes": sum(shard.size for shard in manifest.shards),
        "skipped": counts.skipped,
        "noted": counts.noted,
        "lost_by_length": {
            name: {"lost": lost, "of": of} for name, (lost, of) in losses_by_length(counts).items()
        },
        "relations": counts.relations,
    }


def summary(manifest: Manifest) -> str:
    """Everything that was read: kept, or skipped and why."""
    found = figures(manifest)
    kept = {name: found.get(name) for name in ("documents", "sentences", "words", "instances")}
    if "splits" in found:
        splits = ", ".join(f"{count:,} {split}" for split, count in found["splits"].items())
        kept[f"instances of {found['objective']} ({splits})"] = kept.pop("instances")
    kept[f"bytes in {found['shards']:,} shard{'s' * (found['shards'] != 1)}"] = found["bytes"]
    lines = []
    lost = {
        f"{part / whole:.0%} of the instances from {name}": part
        for name, (part, whole) in losses_by_length(manifest.counts).items()
        if part
    }
    tables = {"Kept": kept, "Skipped": found["skipped"], "Lost to the length limits": lost}
    for title, rows in (tables | {"Noted": found["noted"]}).items():
        if rows:
            lines += [title, *(f"{count:>15,}  {what}" for what, count in rows.items() if count)]
    return "\n".join(lines)
