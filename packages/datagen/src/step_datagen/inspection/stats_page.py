"""`stats --html`: one self-contained page about a folder, with no script in it."""

import math
from collections import Counter
from statistics import fmean

from msgspec.structs import asdict

from step_datagen.console.flags import flag_of
from step_datagen.console.pages import render_template
from step_datagen.formats.instances import Instance
from step_datagen.formats.manifest import InstancesManifest, Manifest
from step_datagen.inspection.summary import figures
from step_datagen.inspection.survey import survey
from step_datagen.storage.folder import Folder
from treeops import Tree, draw

_BARS_IN_A_HISTOGRAM = 46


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
        seen=survey(folder, manifest),
        histogram=_histogram,
        describe=_describe,
    )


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
