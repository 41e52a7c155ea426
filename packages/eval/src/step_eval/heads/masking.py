"""Masking a pre-trained model's attention to its rules: all at once, and relation by relation."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from random import Random
from typing import Literal

from step_datagen import StepError
from step_datagen.console import validate
from step_datagen.storage import Paths, ResumableFolder
from step_eval.heads.probing.comparison import compare
from step_eval.heads.probing.instances import InstanceMaker
from step_eval.heads.probing.masks import draw_masks
from step_eval.heads.probing.probe import Probe
from step_eval.heads.probing.samples import Chooser, Sample, draw_samples
from step_eval.heads.probing.step_models import load_for_rules, name_of, require_same_lineage
from step_eval.heads.results import FindResult, Head, MaskResult, RelationResult, read_heads
from step_eval.heads.resuming import finished_result, resume_analysis, resume_settings, save_result
from step_eval.heads.settings import MaskSettings
from treeops import Operation, Tree


def mask_heads(
    model: str | os.PathLike[str],
    trees: Paths,
    heads: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    settings: MaskSettings = MaskSettings(),
) -> MaskResult:
    """Measure a pre-trained model while some heads cannot attend to its rules.

    `heads` is `"all"` of the encoder's, `"none"`, or a folder that `find_heads` wrote. The look-up
    heads of a folder are also masked relation by relation, against both controls.
    """
    settings = validate(settings)
    masked: Literal["all", "none", "look-up"]
    masked = "all" if heads == "all" else "none" if heads == "none" else "look-up"
    found = read_heads(heads) if masked == "look-up" else None
    relations = _relations_to_test(found, settings.relation)
    loaded = load_for_rules(model, settings.device)
    probe, maker = Probe(loaded, settings.precision), InstanceMaker(loaded)
    chosen = probe.heads if masked == "all" else []
    if found:
        require_same_lineage(found, loaded, model)
        chosen = found.all_heads()
    relation_heads = {relation: found.heads_of(relation) for relation in relations} if found else {}
    choosers: list[Chooser] = [maker.random_rules]
    choosers += [partial(single_rule, relation, loaded.card.operations) for relation in relations]

    with draw_samples(trees, maker, choosers, settings) as samples:
        asked = resume_settings(
            settings,
            model_weights=loaded.fingerprint(),
            trees=[sample.fingerprint() for sample in samples],
            heads=masked if found is None else [chosen, relation_heads],
        )
        if isinstance(earlier := finished_result(out, "mask", asked), MaskResult):
            return earlier
        with resume_analysis(out, "mask", asked) as parts:
            mixed, *singles = samples
            masks = draw_masks(chosen, (), (), 0, "")
            overall = compare(probe, mixed.examples(), len(mixed), masks, parts, "0", "all rules")
            by_relation = _mask_each(probe, relation_heads, chosen, singles, settings, parts)
            result = MaskResult(
                model=name_of(model),
                settings=asked,
                masked=masked,
                accuracy=overall.masked("accuracy"),
                loss=overall.masked("loss"),
                coverage=mixed.coverage,
                overall=overall,
                relations=by_relation,
            )
            save_result(result, out, "mask")
    return result


def _mask_each(
    probe: Probe,
    heads: Mapping[str, list[Head]],
    look_up: Sequence[Head],
    samples: Sequence[Sample],
    settings: MaskSettings,
    parts: ResumableFolder,
) -> dict[str, RelationResult]:
    """Each relation's heads against both controls, on a sample with its rule alone."""
    results = {}
    for n, (relation, sample) in enumerate(zip(heads, samples, strict=True), 1):
        seed, label = f"{settings.seed} {relation}", f"{relation} ({n} of {len(samples)})"
        masks = draw_masks(heads[relation], look_up, probe.heads, settings.control_draws, seed)
        compared = None
        if sample:
            compared = compare(probe, sample.examples(), len(sample), masks, parts, str(n), label)
        results[relation] = RelationResult(sample.coverage, compared)
    return results


def single_rule(
    relation: str, operations: Sequence[Operation], tree: Tree, seed: str
) -> dict[str, str] | None:
    if relation not in tree.relations:
        return None
    return {relation: Random(f"{seed} {relation}").choice(operations).name}


def _relations_to_test(found: FindResult | None, asked: Sequence[str]) -> list[str]:
    if found is None:
        if asked:
            raise StepError("--relation needs --heads DIR, a folder of step-eval heads find.")
        return []
    for relation in asked:
        if relation not in found.heads:
            raise StepError(
                f"--relation {relation}: it has no look-up heads. The relations that have some: "
                f"{', '.join(found.heads) or 'none'}."
            )
    return [relation for relation in found.heads if not asked or relation in asked]
