"""Pre-training: the data's objective, in alternation with denoising."""

import logging
import os
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

from msgspec.structs import asdict, replace

from step_datagen import GenerateSettings, Instances, Sentences, StepError
from step_datagen.console.flags import validate, warn_of_no_effect
from step_datagen.storage.lock import lock
from step_datagen.storage.paths import Paths
from step_trainer.data import fast_recipe
from step_trainer.data.examples import EncodedExample
from step_trainer.data.fast_recipe import FastSchedule
from step_trainer.data.sources import BatchSource, example_of, shard_source
from step_trainer.data.tree_source import TreeSource
from step_trainer.loop.checkpoints import TREES_FOLDER, TREES_LOCK, TrainingFolder
from step_trainer.loop.logs import Track
from step_trainer.loop.optimizers import make_optimizer
from step_trainer.loop.scoring import score_held_out
from step_trainer.loop.training import Objective, copy_for_training, open_run
from step_trainer.model.card import ModelCard
from step_trainer.model.model import Model
from step_trainer.model.rule_embeddings import start_rule_embeddings
from step_trainer.model.trained_parts import choose_trained
from step_trainer.settings import PretrainSettings, RunSettings

BATCH_SIZES = {"step": 80, "simple-step": 30, "dep-parse": 48}
_EPOCHS = {"step": 1, "simple-step": 1, "dep-parse": 2}
_PREFIX_SAMPLE = 512

log = logging.getLogger(__name__)


class _Data(NamedTuple):
    source: BatchSource
    dev: list[EncodedExample]
    card: ModelCard
    """That of a model which is trained on it."""


def pretrain(
    model: Model | str | os.PathLike[str],
    data: Paths,
    out: str | os.PathLike[str],
    settings: PretrainSettings = PretrainSettings(),
    *,
    denoise: str | os.PathLike[str] | None = None,
    run: RunSettings = RunSettings(),
    from_trees: GenerateSettings | None = None,
    track: Track | None = None,
) -> Model:
    """Train a copy of `model` on the instances in the folder `data`, or resume that in `out`.

    With `from_trees`, `data` is what `generate` takes, and its trees are transformed on the fly.
    The tokenizer is then the model's, and the seed that of `settings`.
    `track(figures, step)` gets all that is logged.
    """
    settings, run = validate(settings), validate(run)
    model = copy_for_training(model, run)
    if from_trees is None:
        main = _open_instances(data, model, settings)
    else:
        main = _open_trees(data, from_trees, model, settings, TrainingFolder(out))
    kind, steps = main.card.kind, _count_steps(settings, main)
    if settings.eval_instances and not main.dev:
        log.warning("The data has no dev sentences, so there is no held-out loss.")
    _warn_of_unused(settings, kind, denoise is not None)
    resume_settings = _resume_settings(settings, model, main)
    knows_rules = model.relation_embeddings is not None
    _adapt(model, main.card, settings)

    objectives = [_main_objective(model, main, settings, steps, knows_rules)]
    dev = {str(kind): main.dev}
    if denoise is not None:
        noised = _instances(denoise, "--denoise", ("denoise",), model)
        source = shard_source(noised, settings.denoise_batch_size, (settings.seed, 1))
        # Denoising has no rules, so its optimizer leaves their embeddings alone.
        rate = _learning_rate(settings, steps)
        optimizer = make_optimizer(settings.optimizer, model.network.parameters(), rate)
        objectives.append(Objective("denoise", source, optimizer))
        dev["denoise"] = list(map(example_of, noised.sample("dev", settings.eval_instances)))
        resume_settings["denoise"] = noised.fingerprint

    _require_positions(model, objectives)
    with open_run(model, objectives, steps, settings, run, out, resume_settings, track) as training:

        def review(step: int) -> None:
            gradient = training.gradient
            for name, examples in dev.items():
                if examples:
                    scores = score_held_out(model, examples, gradient.dtype, gradient.budget)
                    training.log.held_out(step, name, scores)

        training.train(review, lambda step: step % settings.eval_every == 0 or step == steps)
        described = f"{kind} instances" + (", and denoising" if denoise is not None else "")
        training.record_stage("pretrain", described, dict(sorted(training.log.scores.items())))
    return model


def _instances(folder: Any, flag: str, objectives: Sequence[str], model: Model) -> Instances:
    instances = Instances(folder)
    if instances.objective not in objectives:
        raise StepError(
            f"{flag} {os.fspath(folder)} holds {instances.objective} instances, and must hold "
            f"{' or '.join(objectives)}. See step-datagen generate --objective."
        )
    if not instances.count("train"):
        raise StepError(f"{flag} {os.fspath(folder)} has no training instances")
    model.require_tokenizer_of(instances)
    return instances


def _open_instances(folder: Paths, model: Model, settings: PretrainSettings) -> _Data:
    data = _instances(folder, "--data", tuple(BATCH_SIZES), model)
    assert data.objective != "denoise"
    batch_size = settings.batch_size or BATCH_SIZES[data.objective]
    source = shard_source(data, batch_size, (settings.seed, 0))
    first = (e for step in range(source.steps_per_epoch) for e in source.batch(step + 1))
    card = ModelCard(
        kind=data.objective,
        dialect=data.dialect,
        held_out=data.held_out,
        longest_target=data.longest_target,
        relations=data.relations,
        operations=data.operations,
        prefix_sample=tuple(tuple(e.rule_ids) for e in islice(first, _PREFIX_SAMPLE) if e.rule_ids),
    )
    return _Data(source, list(map(example_of, data.sample("dev", settings.eval_instances))), card)


def _open_trees(
    inputs: Paths,
    asked: GenerateSettings,
    model: Model,
    settings: PretrainSettings,
    folder: TrainingFolder,
) -> _Data:
    folder.require_no_other_files()
    # Under torchrun one process parses, and the others then find the trees.
    with lock(folder.work, TREES_LOCK, folder.path, wait=True):
        sentences = Sentences(inputs, asked, folder.path / TREES_FOLDER, model.tokenizer)
    if not sum(sentences.shard_counts("train")):
        skipped = ", ".join(f"{n:,} ({why})" for why, n in sentences.counts.skipped.items())
        raise StepError(f"--trees has no sentence to train on. Skipped: {skipped or 'none'}")
    assert asked.objective != "denoise"
    batch_size = settings.batch_size or BATCH_SIZES[asked.objective]
    source = TreeSource(sentences, batch_size, settings.seed)
    sample = source.sample("train", _PREFIX_SAMPLE)
    card = ModelCard(
        kind=asked.objective,
        dialect=asked.dialect,
        held_out=asked.held_out,
        longest_target=max(len(example.target_ids) for example in sample),
        relations=sentences.relations,
        operations=sentences.operations,
        prefix_sample=tuple(tuple(example.rule_ids) for example in sample if example.rule_ids),
    )
    return _Data(source, source.sample("dev", settings.eval_instances), card)


def _warn_of_unused(settings: PretrainSettings, kind: str, denoises: bool) -> None:
    usual = PretrainSettings(recipe=settings.recipe)
    if not denoises:
        warn_of_no_effect(settings, usual, ["denoise_batch_size"], "without --denoise")
    if kind != "step":
        warn_of_no_effect(settings, usual, ["rule_scale"], f"on {kind}, which has no rules")
    if not settings.eval_instances:
        warn_of_no_effect(settings, usual, ["eval_every"], "with --eval-instances 0")


def _count_steps(settings: PretrainSettings, data: _Data) -> int:
    steps = (settings.epochs or _EPOCHS[data.card.kind]) * data.source.steps_per_epoch
    if settings.epochs:
        return min(steps, settings.max_steps or steps)
    least = fast_recipe.LEAST_STEPS if settings.recipe == "fast" else 0
    return settings.max_steps or max(steps, least)


def _resume_settings(settings: PretrainSettings, model: Model, data: _Data) -> dict[str, Any]:
    """All that decides the weights after a given step."""
    free = "max_steps", "epochs", "eval_every", "eval_instances"
    return {name: value for name, value in asdict(settings).items() if name not in free} | {
        "command": "pretrain",
        "model": model.fingerprint(),
        "data": data.source.fingerprint,
        "batch_size": settings.batch_size or BATCH_SIZES[data.card.kind],
        "denoise": None,
    }


def _adapt(model: Model, card: ModelCard, settings: PretrainSettings) -> None:
    """Make `model` one of the kind that `card` describes."""
    model.prefix = None
    if card.kind == "step":
        similarity = fast_recipe.NAME_SIMILARITY if settings.recipe == "fast" else 0.0
        # The recipe's own scale stands for that of another family's token embeddings.
        unit = model.embedding_unit(PretrainSettings(recipe=settings.recipe).rule_scale)
        start_rule_embeddings(model, card, settings.seed, settings.rule_scale * unit, similarity)
    else:
        model.relation_embeddings = model.operation_embeddings = None
    before = model.card
    model.card = replace(
        card,
        base=before.base,
        stages=before.stages,
        adapters=before.adapters,
        escaped=before.escaped,
    )
    choose_trained(model, settings.embeddings, settings.lora_rank, settings.seed)


def _main_objective(
    model: Model, data: _Data, settings: PretrainSettings, steps: int, knows_rules: bool
) -> Objective:
    schedule, factors = None, {}
    if settings.recipe == "fast":
        schedule = FastSchedule(steps, guided=False)
        if data.card.kind == "step" and isinstance(data.source, TreeSource):
            schedule = FastSchedule(steps, model.backbone().takes_guides, knows_rules)
            data.source.schedule = schedule
        elif data.card.kind == "step":
            log.warning("Most of --recipe fast needs the trees. Give --trees in place of --data.")
        rule_embeddings = model.relation_embeddings, model.operation_embeddings
        factors = {e: fast_recipe.RULE_RATE_FACTOR for e in rule_embeddings if e is not None}
    rate = _learning_rate(settings, steps)
    optimizer = make_optimizer(settings.optimizer, model.parameters(), rate, factors=factors)
    return Objective(data.card.kind, data.source, optimizer, schedule)


def _learning_rate(settings: PretrainSettings, steps: int) -> float:
    if settings.learning_rate is not None:
        return settings.learning_rate
    return fast_recipe.learning_rate(steps)


def _require_positions(model: Model, objectives: Sequence[Objective]) -> None:
    for objective in objectives:
        source, target = objective.source.longest
        if model.backbone().longest_target(source) < target:
            raise StepError(
                f"the {objective.name} data has sources of up to {source} tokens and targets of "
                f"up to {target}, and the model has too few positions for that. Use shorter texts."
            )
