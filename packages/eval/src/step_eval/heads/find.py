"""Finding look-up heads: those that go from a word's tokens to the rule for its relation."""

import os
from collections.abc import Sequence

import torch
from msgspec import Struct
from torch import Tensor

from step_datagen.console import progress_bar, validate
from step_datagen.storage import Paths, ResumableFolder
from step_eval.heads.probing.instances import AlignedInstance, InstanceMaker
from step_eval.heads.probing.probe import Probe
from step_eval.heads.probing.samples import Sample, draw_samples
from step_eval.heads.probing.step_models import lineage_of, load_for_rules, name_of
from step_eval.heads.results import Evidence, FindResult
from step_eval.heads.resuming import finished_result, resume_analysis, resume_settings, save_result
from step_eval.heads.settings import FindSettings
from step_trainer.analysis import EncodedExample


class _Counts(Struct):
    done: int
    tokens: list[int]
    """For each relation."""
    focused: list[list[list[list[int]]]]
    """[relation, layer, head, (cases, hits)]"""


def find_heads(
    model: str | os.PathLike[str],
    trees: Paths,
    out: str | os.PathLike[str] | None = None,
    settings: FindSettings = FindSettings(),
) -> FindResult:
    """Find the look-up heads of each relation, with the cases behind each."""
    settings = validate(settings)
    loaded = load_for_rules(model, settings.device)
    probe, maker = Probe(loaded, settings.precision), InstanceMaker(loaded)
    with draw_samples(trees, maker, [maker.random_rules], settings) as drawn:
        (sample,) = drawn
        asked = resume_settings(
            settings, model_weights=loaded.fingerprint(), trees=sample.fingerprint()
        )
        if isinstance(earlier := finished_result(out, "find", asked), FindResult):
            return earlier
        with resume_analysis(out, "find", asked) as parts:
            counts = _count(probe, sample, settings.focus, parts)
            heads, near_misses = _evidence(probe, counts, settings)
            result = FindResult(
                model=name_of(model),
                settings=asked,
                lineage=lineage_of(loaded),
                layers=probe.layers,
                heads_per_layer=probe.heads_per_layer,
                coverage=sample.coverage,
                heads=heads,
                near_misses=near_misses,
                tokens=dict(zip(loaded.card.relations, counts.tokens, strict=True)),
                causal=probe.is_causal,
            )
            save_result(result, out, "find")
    return result


def _evidence(
    probe: Probe, counts: _Counts, settings: FindSettings
) -> tuple[dict[str, list[Evidence]], dict[str, list[Evidence]]]:
    """By relation, the look-up heads, and the other heads that have a hit."""
    heads: dict[str, list[Evidence]] = {}
    near_misses: dict[str, list[Evidence]] = {}
    for relation, table in zip(probe.model.card.relations, counts.focused, strict=True):
        for layer, head in probe.heads:
            cases, hits = table[layer][head]
            if hits:
                passes = cases >= settings.min_cases and hits / cases > settings.share
                group = heads if passes else near_misses
                group.setdefault(relation, []).append(Evidence(layer, head, cases, hits))
    return heads, near_misses


def _count(probe: Probe, sample: Sample, focus: float, parts: ResumableFolder) -> _Counts:
    relations = len(probe.model.card.relations)
    nothing = torch.zeros(relations, probe.layers, probe.heads_per_layer, 2, dtype=torch.long)
    counts = parts.load_part("counts", _Counts) or _Counts(0, [0] * relations, nothing.tolist())
    with progress_bar("finding heads", " instances", len(sample), counts.done) as bar:
        for group in probe.batches(sample, counts.done, _source_of):
            tokens, focused = _count_batch(probe, [*group.values()], focus)
            counts = _Counts(
                counts.done + len(group),
                (torch.tensor(counts.tokens) + tokens).tolist(),
                (torch.tensor(counts.focused) + focused).tolist(),
            )
            parts.save_part("counts", counts)
            bar.update(len(group))
    return counts


def _source_of(instance: AlignedInstance) -> EncodedExample:
    return instance.example._replace(target_ids=())


def _count_batch(
    probe: Probe, group: Sequence[AlignedInstance], focus: float
) -> tuple[Tensor, Tensor]:
    """The two tables of `_Counts`. Each layer's weights are dropped as soon as they are counted."""
    ruled = [
        (row, position, rule, instance.example.rule_ids[rule][0])
        for row, instance in enumerate(group)
        for position, rule in instance.rule_positions()
    ]
    columns = torch.tensor(ruled, dtype=torch.long, device=probe.model.device).view(-1, 4)
    rows, positions, rules, relations = columns.unbind(1)
    known = len(probe.model.card.relations)
    focused = columns.new_zeros(known, probe.layers, probe.heads_per_layer, 2)

    def watch(layer: int, weights: Tensor) -> None:
        most, place = weights[rows, :, positions].max(-1)
        cases = most >= focus
        found = torch.stack([cases, cases & (place == rules[:, None])], -1)
        focused[:, layer].index_add_(0, relations, found.long())

    probe.watch(map(_source_of, group), watch)
    return relations.bincount(minlength=known).cpu(), focused.cpu()
