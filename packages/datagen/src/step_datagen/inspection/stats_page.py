"""`stats --html`: one self-contained page about a folder, with no script in it."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from html import escape

from step_datagen.formats.instances import Instance
from step_datagen.formats.manifest import InstancesManifest, Manifest
from step_datagen.inspection.summary import figures
from step_datagen.inspection.survey import Survey, survey
from step_datagen.storage.folder import Folder
from treeops import Tree, draw

_BARS_IN_A_HISTOGRAM = 46

_STYLE = """
:root { color-scheme: light dark; --bar: #4a7fb5; --rule: #8884 }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 66rem; margin: 2rem auto; padding: 0 1rem }
h1 { overflow-wrap: anywhere }
h2 { margin-top: 2.2rem; border-bottom: 1px solid var(--rule) }
h3 { font-size: 1rem; margin: .6rem 0 .3rem }
small, dt, caption { opacity: .7 }
.grid { display: grid; gap: .5rem 2.5rem; align-items: start;
        grid-template-columns: repeat(auto-fit, minmax(18rem, 1fr)) }
.totals { display: flex; flex-wrap: wrap; gap: .5rem 2.5rem }
.totals dd { font-size: 1.5rem; margin: 0 }
table { border-collapse: collapse; width: 100% }
td { padding: 0 .6rem 0 0 }
td.count { text-align: right; font-variant-numeric: tabular-nums }
td.bar { width: 40% }
td.bar div { height: .75rem; min-width: 1px; background: var(--bar) }
.histogram { display: flex; align-items: end; gap: 1px; height: 8rem;
             border-bottom: 1px solid var(--rule) }
.histogram div { flex: 1; background: var(--bar) }
.axis { display: flex; justify-content: space-between }
.sample { padding: .8rem 0; border-bottom: 1px solid var(--rule) }
.sample pre { margin: 0; overflow-x: auto; line-height: 1.2 }
.sample dl { margin: 0 }
.sample dd { margin: 0 0 .4rem; overflow-wrap: anywhere }
"""


def stats_page(folder: Folder, manifest: Manifest) -> str:
    found, seen = figures(manifest), survey(folder, manifest)
    kind = f"{found['objective']} instances" if isinstance(manifest, InstancesManifest) else "trees"
    title = escape(f"{folder.path.rpartition('/')[2]}: {kind}")
    totals = {name: found.get(name) for name in ("documents", "sentences", "words", "instances")}
    totals |= found.get("splits", {}) | {"shards": found["shards"], "bytes": found["bytes"]}
    numbers = "".join(
        f"<div><dt>{name}</dt><dd>{n:,}</dd></div>" for name, n in totals.items() if n
    )
    scope = (
        f"<p>Lengths, operations and depths are those of {seen.shards:,} of the "
        f"{found['shards']:,} shards, evenly spread.</p>"
        if seen.shards < found["shards"]
        else ""
    )
    sections = {
        "Skipped": _bars(_by_count(found["skipped"])) or "<p>Nothing.</p>",
        "Kept, but altered": _bars(_by_count(found["noted"])),
        "Lengths": _grid(_histogram(name, counts) for name, counts in seen.lengths.items()),
        "Relations": _in_columns(_by_count(found["relations"])),
        "Operations": _in_columns(list(seen.operations.items())),
        "Recursion depth": _depths(seen),
        "Samples": "".join(_sample(*sample) for sample in seen.samples),
    }
    body = "".join(f"<h2>{name}</h2>{content}\n" for name, content in sections.items() if content)
    return (
        f'<!doctype html>\n<html lang="en"><meta charset="utf-8"><title>{title}</title>\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<style>{_STYLE}</style>\n<h1>{title}</h1><dl class="totals">{numbers}</dl>\n'
        f"{scope}{body}</html>\n"
    )


def _by_count(counts: Mapping[str, int]) -> list[tuple[str, int]]:
    return Counter(counts).most_common()


def _grid(cells: Iterable[str]) -> str:
    content = "".join(f"<div>{cell}</div>" for cell in cells if cell)
    return content and f'<div class="grid">{content}</div>'


def _bars(rows: list[tuple[str, int]], full: int = 0, logarithmic: bool = False) -> str:
    scale = math.log1p if logarithmic else float
    longest = scale(full or max((count for _, count in rows), default=0)) or 1
    content = "".join(
        f'<tr><td>{escape(label)}<td class="count">{count:,}<td class="bar">'
        f'<div style="width:{scale(count) / longest:.1%}"></div>'
        for label, count in rows
    )
    return content and f"<table>{content}</table>"


def _in_columns(rows: list[tuple[str, int]]) -> str:
    if not rows:
        return ""
    height, full = math.ceil(len(rows) / 3), max(count for _, count in rows)
    return _grid(_bars(rows[at : at + height], full) for at in range(0, len(rows), height))


def _histogram(title: str, lengths: Counter[int]) -> str:
    if not lengths:
        return ""
    least, most = min(lengths), max(lengths)
    width = math.ceil((most - least + 1) / _BARS_IN_A_HISTOGRAM)
    bins = dict.fromkeys(range(least, most + 1, width), 0)
    for length, count in lengths.items():
        bins[length - (length - least) % width] += count
    bars = "".join(
        f'<div style="height:{count / max(bins.values()):.1%}" '
        f'title="{start}{f" to {start + width - 1}" * (width > 1)}: {count:,}"></div>'
        for start, count in bins.items()
    )
    mean = sum(length * count for length, count in lengths.items()) / lengths.total()
    return (
        f'<h3>{title}</h3><div class="histogram">{bars}</div><div class="axis">'
        f"<small>{least}</small><small>mean {mean:.1f}</small><small>{most}</small></div>"
    )


def _depths(seen: Survey) -> str:
    tables = _grid(
        f"<h3>{escape(kind)}</h3>"
        + _bars([(str(d), n) for d, n in sorted(counts.items())], counts.total(), logarithmic=True)
        for kind, counts in seen.depths.items()
    )
    return tables and (
        "<p>Sentences by the most edges of a kind on one path from the root. Centre embedding "
        "counts relative clauses whose subject has one too. The bars are logarithmic.</p>" + tables
    )


def _sample(tree: Tree | None, instance: Instance | None) -> str:
    rows = {"sentence": " ".join(tree.forms)} if tree and not instance else {}
    if instance:
        rules = {
            f"{r}={name}": bool(tree and r in tree.relations) for r, name in instance.rules.items()
        }
        rows = {
            "source": instance.source,
            "rules for its relations": "  ".join(rule for rule in rules if rules[rule]),
            "other rules": "  ".join(rule for rule in rules if not rules[rule]),
            "target": instance.target,
        }
    text = "".join(f"<dt>{name}<dd>{escape(value)}" for name, value in rows.items() if value)
    drawing = f"<pre>{escape(draw(tree))}</pre>" if tree else ""
    return f'<div class="sample grid">{drawing}<dl>{text}</dl></div>'
