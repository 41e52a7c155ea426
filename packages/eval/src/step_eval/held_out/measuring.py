"""Scores on the test split of pre-training data, beside those of two controls."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from random import Random

from step_datagen import EncodedExample, Instance, Instances, StepError
from step_datagen.console import progress_bar, validate
from step_datagen.storage import ResumableFolder, require_same
from step_eval.heads.probing.probe import Probe
from step_eval.heads.probing.step_models import name_of
from step_eval.heads.resuming import resume_analysis, resume_settings
from step_eval.held_out.result import (
    RESULT_FILE,
    Condition,
    HeldOutResult,
    HeldOutSettings,
    Point,
    read_held_out,
)
from step_eval.held_out.section import save
from step_eval.metrics.statistics import RatioSums, Summary
from step_eval.runs.model_identity import training_costs
from step_trainer import (
    CARD_FILE,
    HELD_OUT_FILE,
    Model,
    TrainingFolder,
    checkpoints_in,
    load,
    read_rows,
    require_tokenizer,
)
from step_trainer.analysis import ExampleScore


def measure_held_out(
    model: str | os.PathLike[str],
    data: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    settings: HeldOutSettings = HeldOutSettings(),
    *,
    label: str | None = None,
    checkpoints: bool = False,
) -> HeldOutResult:
    """Score a pre-trained model on the test split of the instances in the folder `data`.

    The curve is that of the run's own dev scores or, with `checkpoints`, that of the kept
    checkpoints on these test instances.
    """
    settings, instances, loaded = validate(settings), Instances(data), load(model, settings.device)
    _require_matching_data(loaded, instances, model, data)
    asked = resume_settings(
        settings, model_weights=loaded.fingerprint(), data=instances.fingerprint
    ) | ({"checkpoints": True} if checkpoints else {})
    if out is not None and (path := Path(out, RESULT_FILE)).exists():
        earlier = read_held_out(path)
        require_same(earlier.settings, asked, out)
        return earlier
    with resume_analysis(out, "held-out", asked, ".json") as parts:
        sample = instances.sample("test", settings.limit)
        sentences = [tuple(i.source_ids[i.task_length :]) for i in sample]
        copied = [tuple(i.target_ids) == s for i, s in zip(sample, sentences, strict=True)]
        probe, scores = Probe(loaded, settings.precision), {}
        for condition, examples in _conditions(loaded, sample, settings.seed).items():
            scored = _score(probe, examples, condition, parts)
            scores[condition] = _summaries(scored, sentences, copied)
        scores["copy"] = {"exact_match": _by_sentence(sentences, [(100 * c, 1) for c in copied])}
        curve = _dev_curve(Path(model), instances.objective)
        pretraining = dict(TrainingFolder(model).read_settings()) if curve else {}
        if checkpoints:
            curve = _score_checkpoints(Path(model), sample, instances.objective, settings, parts)
        result = HeldOutResult(
            model=label or name_of(model),
            settings=asked,
            instances=len(sample),
            sentences=len(set(sentences)),
            changed=copied.count(False),
            scores=scores,
            curve=curve,
            pretraining=pretraining,
        )
        if out is not None:
            save(result, Path(out))
    return result


def _dev_curve(folder: Path, objective: str) -> list[Point]:
    """The dev scores of a finished training folder; none for any other model."""
    if not all((folder / name).is_file() for name in (CARD_FILE, HELD_OUT_FILE)):
        return []
    costs = training_costs(folder, objective)
    rows = {r["step"]: r for r in read_rows(folder / HELD_OUT_FILE) if r["objective"] == objective}
    return [Point(n, *costs[n], r["loss"], r["exact_match"]) for n, r in rows.items() if n in costs]


def _score_checkpoints(
    folder: Path,
    sample: Sequence[Instance],
    objective: str,
    settings: HeldOutSettings,
    parts: ResumableFolder,
) -> list[Point]:
    if not checkpoints_in(folder):
        raise StepError(f"{folder} has no checkpoints. Pre-train with --save-every and --keep.")
    points, costs = [], training_costs(folder, objective)
    for checkpoint in checkpoints_in(folder):
        model, step = load(checkpoint, settings.device), int(checkpoint.name.removeprefix("step-"))
        examples = _conditions(model, sample, settings.seed)["own"]
        scores = _score(Probe(model, settings.precision), examples, checkpoint.name, parts)
        loss = sum(score.loss for score in scores) / sum(score.tokens for score in scores)
        exact_match = 100 * sum(score.exact for score in scores) / len(scores)
        points.append(Point(step, *costs.get(step, (0, 0.0)), loss, exact_match))
    return points


def _conditions(
    model: Model, sample: Sequence[Instance], seed: int
) -> dict[Condition, list[EncodedExample]]:
    """The sample with each instance's own rules and, for STEP, with another instance's."""
    true = [EncodedExample(model.rule_ids(i.rules), i.source_ids, i.target_ids) for i in sample]
    if model.card.kind != "step" or len(sample) < 2:
        return {"own": true}
    swapped = zip(true, derangement(len(true), seed), strict=True)
    return {"own": true, "other": [e._replace(rule_ids=true[n].rule_ids) for e, n in swapped]}


def derangement(count: int, seed: int) -> list[int]:
    """A random order in which no number keeps its place."""
    cycle = Random(seed).sample(range(count), count)
    follower = dict(zip(cycle, cycle[1:] + cycle[:1], strict=True))
    return [follower[number] for number in range(count)]


def _require_matching_data(model: Model, instances: Instances, name: object, data: object) -> None:
    card = model.card
    kind = "fine-tuned" if card.finetuned else card.kind
    if kind != instances.objective:
        raise StepError(
            f"{name} is a {kind} model, and {data} holds {instances.objective} instances. "
            "Name a pre-trained model, and data of its objective."
        )
    require_tokenizer(instances, model.tokenizer)
    # STEP is given rules by their names, and Simple STEP by their places in the inventory.
    unknown = [
        operation.name for operation in instances.operations if operation not in card.operations
    ]
    if unknown or (kind != "step" and card.operations != instances.operations):
        raise StepError(
            f"{data} has other operations than {name} ({', '.join(unknown) or 'by their order'}). "
            "For a common test set, generate one with the operations that all the models know."
        )
    if instances.held_out > (card.held_out or 0):
        raise StepError(
            f"{data} holds out more sentences than {name}'s data did, so the model may have seen "
            f"them. Generate it with --held-out {card.held_out}."
        )
    if not instances.count("test"):
        raise StepError(f"{data} has no test instances. Use more text, or a higher --held-out.")


def _score(
    probe: Probe,
    examples: Sequence[EncodedExample],
    condition: str,
    parts: ResumableFolder,
) -> list[ExampleScore]:
    """Each example's score. A batch is kept under the number of examples before it."""
    scores: dict[int, ExampleScore] = {}
    while kept := parts.load_part(f"{condition}-{len(scores)}", dict[int, ExampleScore]):
        scores |= kept
    with progress_bar(f"scoring {condition}", " instances", len(examples), len(scores)) as bar:
        for batch in probe.batches(examples, skip=len(scores)):
            scored = dict(zip(batch, probe.score(batch), strict=True))
            parts.save_part(f"{condition}-{len(scores)}", scored)
            scores |= scored
            bar.update(len(scored))
    return [scores[number] for number in range(len(examples))]


def _summaries(
    scores: Sequence[ExampleScore], sentences: Sequence[object], copied: Sequence[bool]
) -> dict[str, Summary]:
    measures: dict[str, Sequence[tuple[float, int]]] = {
        "loss": [(score.loss, score.tokens) for score in scores],
        "token_accuracy": [(100 * score.right_tokens, score.tokens) for score in scores],
        "exact_match": [(100 * score.exact, 1) for score in scores],
    }
    if not all(copied):
        measures["changed_exact_match"] = [
            (0, 0) if same else (100 * score.exact, 1)
            for score, same in zip(scores, copied, strict=True)
        ]
    return {name: _by_sentence(sentences, parts) for name, parts in measures.items()}


def _by_sentence(sentences: Sequence[object], parts: Sequence[tuple[float, int]]) -> Summary:
    """The ratio of summed values to summed counts, with its interval over the sentences."""
    groups = defaultdict(list)
    for sentence, part in zip(sentences, parts, strict=True):
        if part[1]:
            groups[sentence].append(part)
    sums = RatioSums([0.0])
    for group in groups.values():
        sums.add([sum(value for value, _ in group)], sum(units for _, units in group))
    return sums.summary()
