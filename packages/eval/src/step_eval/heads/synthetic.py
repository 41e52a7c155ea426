"""Synthetic tasks: fine-tune on one hidden transformation, mask its heads, and read it back."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from random import Random

from msgspec.structs import asdict

import step_trainer
from step_datagen import StepError
from step_datagen.console import convert, validate
from step_datagen.storage import Paths, ResumableFolder
from step_eval.heads.prefix import reading_of
from step_eval.heads.probing.comparison import compare
from step_eval.heads.probing.instances import LIMITS, InstanceMaker
from step_eval.heads.probing.masks import draw_masks
from step_eval.heads.probing.probe import Probe
from step_eval.heads.probing.samples import draw_samples
from step_eval.heads.probing.step_models import load_step_model, name_of, require_same_lineage
from step_eval.heads.results import (
    Coverage,
    FindResult,
    SyntheticResult,
    SyntheticTask,
    read_heads,
)
from step_eval.heads.resuming import finished_result, resume_analysis, resume_settings, save_result
from step_eval.heads.settings import SyntheticSettings
from step_trainer import FinetunePlan, Model, ModelCard, RunSettings
from step_trainer.analysis import EncodedExample
from treeops import Tree


def synthetic_tasks(
    model: str | os.PathLike[str],
    trees: Paths,
    heads: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    settings: SyntheticSettings = SyntheticSettings(),
) -> SyntheticResult:
    """Fine-tune on hidden transformations, mask their look-up heads, and read the prefixes.

    `heads` is a folder that `find_heads` wrote for the pre-trained `model`.
    """
    settings, found = validate(settings), read_heads(heads)
    loaded = load_step_model(model, settings.device)
    if loaded.card.finetuned:
        raise StepError(f"{model} is fine-tuned already. Name the checkpoint that it started from.")
    require_same_lineage(found, loaded, model)
    chooser, maker = _UnseenSentences(), InstanceMaker(loaded)
    with draw_samples(trees, maker, [chooser], settings) as (sample,):
        sentences = [instance.tree for instance in sample]
        held_out, fingerprint = len(sample) - sample.coverage.not_held_out, sample.fingerprint()
    train, test = split(sentences, held_out, settings.seed)
    tasks = draw_tasks(sentences, loaded.card, settings)
    asked = resume_settings(
        settings,
        model_weights=loaded.fingerprint(),
        trees=fingerprint,
        heads={relation: found.heads_of(relation) for relation in found.heads},
    )
    if isinstance(earlier := finished_result(out, "synthetic", asked), SyntheticResult):
        return earlier
    with resume_analysis(out, "synthetic", asked) as parts:
        finished = []
        for number, rules in enumerate(tasks, 1):
            if (task := parts.load_part(f"task-{number}", SyntheticTask)) is None:
                pairs = _pairs(maker, train, rules), _pairs(maker, test, rules)
                task = _tune_and_mask(loaded, found, number, rules, *pairs, settings, parts)
            finished.append(task)
        result = SyntheticResult(
            model=name_of(model),
            settings=asked,
            coverage=Coverage(len(test), max(0, len(test) - held_out)),
            tasks=finished,
        )
        save_result(result, out, "synthetic")
    return result


def split(sentences: Sequence[Tree], held_out: int, seed: int) -> tuple[list[Tree], list[Tree]]:
    """Four fifths and one fifth, at random. The test part prefers the first `held_out`."""
    if len(sentences) < 2:
        raise StepError("--trees has one usable sentence. Training and testing need more.")
    random = Random(f"{seed} split")
    parts = sentences[:held_out], sentences[held_out:]
    shuffled = [tree for part in parts for tree in random.sample(part, len(part))]
    tests = max(1, len(shuffled) // 5)
    return shuffled[tests:], shuffled[:tests]


def draw_tasks(
    sentences: Iterable[Tree], card: ModelCard, settings: SyntheticSettings
) -> list[dict[str, str]]:
    """Rules for frequent relations. Neither the root nor `concat`, which would change nothing."""
    counts = Counter(
        relation
        for tree in sentences
        for relation, head in zip(tree.relations, tree.heads, strict=True)
        if head and relation in card.relations
    )
    frequent = [relation for relation, _ in counts.most_common(settings.frequent)]
    operations = [operation.name for operation in card.operations if operation.name != "concat"]
    if len(frequent) < settings.rule_count or not operations:
        raise StepError(
            f"A task has {settings.rule_count} rules, and there are {len(frequent)} relations and "
            f"{len(operations)} operations to draw from. Lower --rule-count, or raise "
            "--frequent or --limit."
        )
    random = Random(f"{settings.seed} tasks")
    return [
        {r: random.choice(operations) for r in random.sample(frequent, settings.rule_count)}
        for _ in range(settings.tasks)
    ]


class _UnseenSentences:
    """Chooses each sentence once, so that none is in both train and test."""

    def __init__(self) -> None:
        self._seen: set[tuple[str, ...]] = set()

    def __call__(self, tree: Tree, seed: str) -> dict[str, str] | None:
        if tree.forms in self._seen:
            return None
        self._seen.add(tree.forms)
        return {}


def _pairs(
    maker: InstanceMaker, trees: Iterable[Tree], rules: Mapping[str, str]
) -> list[tuple[str, str]]:
    instances = filter(None, (maker.make(tree, rules) for tree in trees))
    if pairs := [(" ".join(instance.tree.forms), instance.output) for instance in instances]:
        return pairs
    raise StepError(f"Too few sentences of --trees suit a task. One needs {LIMITS}.")


def _tune_and_mask(
    model: Model,
    found: FindResult,
    number: int,
    rules: Mapping[str, str],
    train: list[tuple[str, str]],
    test: list[tuple[str, str]],
    settings: SyntheticSettings,
    parts: ResumableFolder,
) -> SyntheticTask:
    training = f"training-{number}"
    tuned = step_trainer.finetune(
        model,
        train,
        convert(asdict(settings) | {"prefix_length": settings.rule_count}, FinetunePlan),
        out=(parts.work / training).path,
        run=RunSettings(precision=settings.precision, keep=1),
    )
    probe, seed = Probe(tuned, settings.precision), f"{settings.seed} task {number}"
    masks = draw_masks(
        found.heads_of(*rules), found.all_heads(), probe.heads, settings.control_draws, seed
    )
    examples = (EncodedExample((), tuned.codec.encode(s), tuned.codec.encode(t)) for s, t in test)
    label = f"task {number} of {settings.tasks}"
    comparison = compare(probe, examples, len(test), masks, parts, f"masks-{number}", label)
    task = SyntheticTask(reading_of(tuned, rules), comparison)
    parts.save_part(f"task-{number}", task)
    parts.work.remove(training)
    return task
