"""Masking all look-up heads in the models that `step-eval run` fine-tuned."""

import hashlib
import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

import step_trainer
from step_datagen import StepError
from step_datagen.console import progress_bar, validate
from step_datagen.storage import Paths, ResumableFolder, one_or_many
from step_eval.heads.probing.comparison import compare, distinct_masks
from step_eval.heads.probing.masks import NO_MASK, Mask, Masks, draw_masks
from step_eval.heads.probing.probe import Probe
from step_eval.heads.probing.step_models import lineage_of
from step_eval.heads.results import Comparison, FindResult, MaskedRun, TasksResult, read_heads
from step_eval.heads.resuming import resume_analysis, resume_settings, save_result, stored_result
from step_eval.heads.settings import RealTaskSettings
from step_eval.metrics import LENIENT, METRICS, score
from step_eval.metrics.statistics import summarize
from step_eval.runs.records import MODEL_FOLDER, Record, find_runs
from step_trainer import Model
from step_trainer.analysis import EncodedExample

log = logging.getLogger(__name__)


def mask_real_tasks(
    runs: Paths,
    heads: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    settings: RealTaskSettings = RealTaskSettings(),
) -> TasksResult:
    """Mask all look-up heads in fine-tuned models, and compare with as many random heads.

    `runs` are folders of `step-eval run --keep-models`. They join the runs already in `out`.
    """
    settings, found = validate(settings), read_heads(heads)
    asked = resume_settings(settings, checkpoint=found.lineage, heads=found.all_heads())
    models = _models_of(
        found, [run for folder in one_or_many(runs) for run in find_runs(folder)], settings
    )
    with resume_analysis(out, "tasks", asked) as parts:
        earlier = stored_result(out, "tasks", asked)
        done = dict(earlier.runs) if isinstance(earlier, TasksResult) else {}
        for record, model in models:
            identity = [model.fingerprint(), record.data_fingerprint, record.task, record.draw]
            key = hashlib.sha256(msgspec.json.encode(identity)).hexdigest()[:16]
            if key not in done:
                comparison = _mask_run(record, model, found, settings, parts, key)
                done[key] = MaskedRun(record.title, record.draw, comparison)
        result = TasksResult(model=found.model, settings=asked, runs=done)
        save_result(result, out, "tasks")
    return result


def _models_of(
    found: FindResult, runs: Sequence[tuple[Path, Record]], settings: RealTaskSettings
) -> Iterator[tuple[Record, Model]]:
    """The kept models that come from the heads' checkpoint, loaded one at a time."""
    left_out: Counter[str] = Counter()
    for folder, record in runs:
        if record.model.kind != "step" or not record.protocol.prefix_length:
            left_out["of a model without a prefix"] += 1
        elif record.golds is None:
            left_out["with a secret test set"] += 1
        elif not (folder / MODEL_FOLDER).is_dir():
            left_out["whose model was not kept (repeat step-eval run with --keep-models)"] += 1
        else:
            model = step_trainer.load(folder / MODEL_FOLDER, settings.device)
            if model.relation_embeddings is None:
                left_out["of the published checkpoint, which has no rule embeddings"] += 1
            elif lineage_of(model) == found.lineage:
                yield record, model
            else:
                left_out[f"of another checkpoint than {found.model}"] += 1
    reasons = "; ".join(f"{count} {reason}" for reason, count in left_out.items())
    if left_out.total() == len(runs):
        raise StepError(
            f"There is no run to mask: {reasons or 'name the --out folder of step-eval run'}."
        )
    if left_out:
        log.warning("Runs left out: %s.", reasons)


def _mask_run(
    record: Record,
    model: Model,
    found: FindResult,
    settings: RealTaskSettings,
    parts: ResumableFolder,
    key: str,
) -> Comparison:
    assert record.sources is not None
    pairs = list(zip(record.sources, record.references(), strict=True))
    if settings.limit and settings.limit < len(pairs):
        pairs = [pairs[n * len(pairs) // settings.limit] for n in range(settings.limit)]
    label = f"{record.task}, draw {record.draw}"
    examples = [
        EncodedExample((), model.encode(source, label), model.encode(golds[0], label))
        for source, golds in pairs
    ]
    probe, seed = Probe(model, settings.precision), f"{settings.seed} {label}"
    masks = draw_masks(found.all_heads(), (), probe.heads, settings.control_draws, seed)
    comparison = compare(probe, examples, len(examples), masks, parts, key, label)
    if not settings.decode:
        return comparison

    scores = {}
    with progress_bar(f"{label}, decoding", " masks", len(distinct_masks(masks))) as bar:
        for number, mask in enumerate(distinct_masks(masks)):
            if (values := parts.load_part(f"{key}-{number}", dict[str, float])) is None:
                values = _decoded_scores(probe, examples, [gold for _, gold in pairs], mask, record)
                parts.save_part(f"{key}-{number}", values)
            scores[mask] = values
            bar.update()
    return _with_scores(comparison, masks, scores)


def _decoded_scores(
    probe: Probe,
    examples: Sequence[EncodedExample],
    golds: Sequence[Sequence[str]],
    mask: Mask,
    record: Record,
) -> dict[str, float]:
    predictions = [""] * len(examples)
    for batch in probe.batches(examples):
        outputs = probe.decode(batch, mask, record.protocol.max_tokens)
        for number, ids in zip(batch, outputs, strict=True):
            predictions[number] = probe.model.codec.decode(ids)
    # A record may name a function of its owner's, and a stored result never makes us import one.
    values = score(
        record.metric if record.metric in METRICS else "exact-match", golds, predictions
    ).values
    return {name: value for name, value in values.items() if not name.startswith(LENIENT)}


def _with_scores(
    comparison: Comparison, masks: Masks, scores: dict[Mask, dict[str, float]]
) -> Comparison:
    """Add the task's decoded scores. Their accuracy replaces the teacher-forced one."""
    unmasked = scores[NO_MASK]
    changes = {
        condition: comparison.changes[condition]
        | {name: summarize(scores[m][name] - unmasked[name] for m in draws) for name in unmasked}
        for condition, draws in masks.items()
    }
    return msgspec.structs.replace(
        comparison, unmasked=comparison.unmasked | unmasked, changes=changes
    )
