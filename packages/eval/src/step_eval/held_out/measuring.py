"""Scores on the test split of pre-training data, beside two ways to cheat."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from random import Random

import msgspec

from step_datagen import Instance, Instances, StepError
from step_datagen.console.flags import validate
from step_datagen.console.progress import progress_bar
from step_datagen.storage.resuming import require_same
from step_eval.heads.checkpoint import name_of
from step_eval.heads.probe import Probe
from step_eval.heads.work import deciding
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
from step_trainer import Model, load
from step_trainer.data.examples import Example
from step_trainer.loop.checkpoints import RunFolder
from step_trainer.loop.logs import read_history
from step_trainer.loop.scoring import ExampleScore
from step_trainer.model.card import CARD_FILE
from step_trainer.pretraining import require_tokenizer


def measure_held_out(
    model: str | os.PathLike[str],
    data: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    settings: HeldOutSettings = HeldOutSettings(),
) -> HeldOutResult:
    """Score a pre-trained model on the test split of the instances in the folder `data`."""
    settings, instances, loaded = validate(settings), Instances(data), load(model, settings.device)
    _require_fit(loaded, instances, model, data)
    asked = deciding(settings, model_weights=loaded.fingerprint(), data=instances.fingerprint)
    if out is not None and (path := Path(out, RESULT_FILE)).exists():
        earlier = read_held_out(path)
        require_same(earlier.settings, asked, out)
        return earlier

    sample = instances.sample("test", settings.limit)
    has_rules = instances.objective == "step"
    # A baseline's source starts with the sentinel that names its task.
    sentences = [tuple(instance.source_ids[0 if has_rules else 1 :]) for instance in sample]
    copied = [
        tuple(i.target_ids) == sentence for i, sentence in zip(sample, sentences, strict=True)
    ]
    givers: dict[Condition, Sequence[Instance]] = {"own": sample}
    if has_rules and len(sample) > 1:
        givers["other"] = [sample[n] for n in derangement(len(sample), settings.seed)]
    probe, scores = Probe(loaded, settings.precision), {}
    for condition, own_givers in givers.items():
        examples = [
            Example(loaded.rule_ids(giver.rules), instance.source_ids, instance.target_ids)
            for giver, instance in zip(own_givers, sample, strict=True)
        ]
        scores[condition] = _summaries(_score(probe, examples, condition), sentences, copied)
    scores["copy"] = {"exact_match": _by_sentence(sentences, [(100 * c, 1) for c in copied])}
    finished = Path(model, CARD_FILE).is_file()
    history = read_history(Path(model), instances.objective) if finished else []
    result = HeldOutResult(
        model=name_of(model),
        settings=asked,
        instances=len(sample),
        sentences=len(set(sentences)),
        changed=copied.count(False),
        scores=scores,
        curve=msgspec.convert(history, list[Point]),
        pretraining=RunFolder(model).settings() if history else {},
    )
    if out is not None:
        save(result, Path(out))
    return result


def derangement(count: int, seed: int) -> list[int]:
    """A random order in which no number keeps its place."""
    cycle = Random(seed).sample(range(count), count)
    follower = dict(zip(cycle, cycle[1:] + cycle[:1], strict=True))
    return [follower[number] for number in range(count)]


def _require_fit(model: Model, instances: Instances, name: object, data: object) -> None:
    card = model.card
    kind = "fine-tuned" if card.finetuned else card.kind
    if kind != instances.objective:
        raise StepError(
            f"{name} is a {kind} model, and {data} holds {instances.objective} instances. "
            "Name a pre-trained model, and data of its objective."
        )
    require_tokenizer(instances, model)
    if card.operations != instances.operations:
        raise StepError(f"{data} has other operations than {name}. Name the model's own data.")
    if instances.held_out > (card.held_out or 0):
        raise StepError(
            f"{data} holds out more sentences than {name}'s data did, so the model may have seen "
            f"them. Generate it with --held-out {card.held_out}."
        )
    if not instances.count("test"):
        raise StepError(f"{data} has no test instances. Use more text, or a higher --held-out.")


def _score(probe: Probe, examples: Sequence[Example], condition: Condition) -> list[ExampleScore]:
    scores: dict[int, ExampleScore] = {}
    with progress_bar(f"{condition} rules", " instances", len(examples)) as bar:
        for batch in probe.batches(examples):
            scores.update(zip(batch.numbers, probe.score(batch), strict=True))
            bar.update(len(batch.numbers))
    return [scores[number] for number in range(len(examples))]


def _summaries(
    scores: Sequence[ExampleScore], sentences: Sequence[object], copied: Sequence[bool]
) -> dict[str, Summary]:
    measures: dict[str, Sequence[tuple[float, int]]] = {
        "loss": [(own.loss, own.tokens) for own in scores],
        "token_accuracy": [(100 * own.right_tokens, own.tokens) for own in scores],
        "exact_match": [(100 * own.exact, 1) for own in scores],
    }
    if not all(copied):
        measures["changed_exact_match"] = [
            (0, 0) if same else (100 * own.exact, 1)
            for own, same in zip(scores, copied, strict=True)
        ]
    return {name: _by_sentence(sentences, parts) for name, parts in measures.items()}


def _by_sentence(sentences: Sequence[object], parts: Sequence[tuple[float, int]]) -> Summary:
    """The sum of the values over that of their units. One sentence's instances are one draw."""
    groups = defaultdict(list)
    for sentence, part in zip(sentences, parts, strict=True):
        if part[1]:
            groups[sentence].append(part)
    sums = RatioSums([0.0])
    for group in groups.values():
        sums.add([sum(value for value, _ in group)], sum(units for _, units in group))
    return sums.summary()
