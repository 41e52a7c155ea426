"""Scores on the test split of pre-training data, beside those of two controls."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from step_datagen import Instance, Instances, StepError
from step_datagen.console import progress_bar
from step_datagen.storage import ResumableFolder
from step_eval.heads.probing.probe import Probe
from step_eval.held_out.result import Condition, HeldOutResult, HeldOutSettings, Point, RuleScores
from step_eval.metrics.statistics import RatioSums, Summary
from step_eval.runs.model_identity import stages_of
from step_trainer import Model, load
from step_trainer.analysis import (
    EncodedExample,
    ExampleScore,
    TrainingHistory,
    require_tokenizer,
)


class _Scored(NamedTuple):
    """An instance's score."""

    score: ExampleScore
    sentence: tuple[int, ...]
    is_copy: bool
    """Whether its target is its source."""


def score_model(
    model: Model,
    folder: Path,
    name: str,
    instances: Instances,
    settings: HeldOutSettings,
    asked: dict[str, Any],
    parts: ResumableFolder,
) -> HeldOutResult:
    """`model` was loaded from `folder`, and `asked` has all that decides the result."""
    sample = instances.sample("test", settings.limit)
    sentences = [tuple(instance.source_ids[instance.task_length :]) for instance in sample]
    copied = [tuple(i.target_ids) == s for i, s in zip(sample, sentences, strict=True)]
    probe = Probe(model, settings.precision)
    scored = {}
    for condition, examples in _conditions(model, sample, settings.seed).items():
        example_scores = _score(probe, examples, condition, parts)
        scored[condition] = list(map(_Scored, example_scores, sentences, copied))
    scores = {condition: _summaries(rows) for condition, rows in scored.items()}
    scores["copy"] = {"exact_match": _by_sentence(sentences, [(100 * c, 1) for c in copied])}

    history = TrainingHistory(folder)
    curve = _dev_curve(history, instances.objective)
    pretraining = history.settings() if curve else {}
    if asked.get("checkpoints"):
        curve = _score_checkpoints(history, sample, instances.objective, settings, parts)
    return HeldOutResult(
        model=name,
        settings=asked,
        instances=len(sample),
        sentences=len(set(sentences)),
        changed=copied.count(False),
        scores=scores,
        curve=curve,
        pretraining=pretraining,
        by_operation=_by_name(scored["own"], _operations_of(model, sample)),
        by_relation=_by_name(scored["own"], [set(instance.rules) for instance in sample]),
        stages=stages_of(model),
    )


def _operations_of(model: Model, sample: Sequence[Instance]) -> list[set[str]]:
    """Those that each instance names: in its rules or, for Simple STEP, before its sentence."""
    if model.card.kind != "simple-step":
        return [set(instance.rules.values()) for instance in sample]
    by_task_ids = {
        tuple(model.tokenizer.task_ids(number, operation.name)): operation.name
        for number, operation in enumerate(model.card.operations)
    }
    return [{by_task_ids[tuple(i.source_ids[: i.task_length])]} for i in sample]


def _by_name(rows: Sequence[_Scored], names: Sequence[set[str]]) -> dict[str, RuleScores]:
    """The scores of the instances that have each name, and of those that lack it."""
    found = {}
    for name in sorted(set().union(*names)):
        having = [row for row, own in zip(rows, names, strict=True) if name in own]
        lacking = [row for row, own in zip(rows, names, strict=True) if name not in own]
        others = _summaries(lacking) if lacking else {}
        found[name] = RuleScores(len(having), _summaries(having), others)
    return found


def _dev_curve(history: TrainingHistory, objective: str) -> list[Point]:
    """The dev scores of a finished training folder; none for any other model."""
    costs = history.costs(objective)
    return [
        Point(step, *costs[step], scores["loss"], scores["exact_match"])
        for step, scores in history.dev_scores(objective).items()
        if step in costs
    ]


def _score_checkpoints(
    history: TrainingHistory,
    sample: Sequence[Instance],
    objective: str,
    settings: HeldOutSettings,
    parts: ResumableFolder,
) -> list[Point]:
    if not (checkpoints := history.checkpoints()):
        raise StepError(
            f"{history.folder} has no checkpoints. Pre-train with --save-every and --keep."
        )
    costs = history.costs(objective)
    points = []
    for step, checkpoint in checkpoints.items():
        model = load(checkpoint, settings.device)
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


def require_matching_data(model: Model, instances: Instances, name: object, data: object) -> None:
    """Refuse data that would give a wrong score. `name` and `data` are for the messages."""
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
    share = card.held_out or 0
    if instances.held_out <= share:
        return
    cure = f"Generate the test data with --held-out {share:g}."
    if parents := [stage.name or "an unnamed model" for stage in card.stages[:-1]]:
        raise StepError(
            f"{name} went on from {parents[-1]}. Only a share of {share:g} of the sentences was "
            f"held out in all stages of its pre-training, and {data} holds out "
            f"{instances.held_out:g}, so one of them may have been trained on the rest. {cure}"
        )
    raise StepError(
        f"{data} holds out more sentences than {name}'s data did, so the model may have seen "
        f"them. {cure}"
    )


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


def _summaries(rows: Sequence[_Scored]) -> dict[str, Summary]:
    scores = [row.score for row in rows]
    sentences = [row.sentence for row in rows]
    measures: dict[str, Sequence[tuple[float, int]]] = {
        "loss": [(score.loss, score.tokens) for score in scores],
        "token_accuracy": [(100 * score.right_tokens, score.tokens) for score in scores],
        "exact_match": [(100 * score.exact, 1) for score in scores],
    }
    if not all(row.is_copy for row in rows):
        measures["changed_exact_match"] = [
            (0, 0) if row.is_copy else (100 * row.score.exact, 1) for row in rows
        ]
    return {name: _by_sentence(sentences, parts) for name, parts in measures.items()}


def _by_sentence(sentences: Sequence[Hashable], parts: Sequence[tuple[float, int]]) -> Summary:
    """The ratio of summed values to summed counts, with its interval over the sentences."""
    groups = defaultdict(list)
    for sentence, part in zip(sentences, parts, strict=True):
        if part[1]:
            groups[sentence].append(part)
    sums = RatioSums([0.0])
    for group in groups.values():
        sums.add([sum(value for value, _ in group)], sum(units for _, units in group))
    return sums.summary()
