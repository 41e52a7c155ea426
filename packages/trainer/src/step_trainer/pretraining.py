"""Pre-training: the data's objective, in alternation with denoising."""

import logging
import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from step_datagen import GenerateSettings, Instances, StepError
from step_datagen.console import validate, warn_of_no_effect
from step_datagen.storage import Paths, one_or_many
from step_trainer import fast_recipe
from step_trainer.checkpoints import TrainingFolder
from step_trainer.data.curriculum import Curriculum
from step_trainer.data.decontamination import denoising_source
from step_trainer.data.examples import EncodedExample
from step_trainer.data.loading import default_workers
from step_trainer.data.pretraining_data import (
    PretrainingData,
    Sampling,
    open_instances,
    open_stored,
    open_trees,
)
from step_trainer.data.sources import example_of
from step_trainer.data.tree_source import TreeSource
from step_trainer.formats.model_card import Origin
from step_trainer.hardware import reporting_out_of_memory
from step_trainer.model import Model, fingerprint_of
from step_trainer.optimizers import make_optimizer
from step_trainer.preparing import (
    blend_with_origin,
    choose_trained,
    copy_for_training,
    embedding_unit,
    start_rule_embeddings,
)
from step_trainer.pretraining_folder import lasting_settings, require_startable
from step_trainer.run_log import Track
from step_trainer.scoring import score_held_out
from step_trainer.settings import PretrainSettings, RunSettings
from step_trainer.t5.packed import PackedT5
from step_trainer.training import Job, Objective, Training, open_run

BATCH_SIZES = {"step": 80, "simple-step": 30, "dep-parse": 48}
_EPOCHS = {"step": 1, "simple-step": 1, "dep-parse": 2}

log = logging.getLogger(__name__)


@reporting_out_of_memory("pre-training")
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
    settings = validate(settings)
    run = validate(run)
    if from_trees is not None:
        data = one_or_many(data)  # An iterator could be read only once.
    require_startable(out, data, denoise, settings, from_trees=from_trees is not None)
    folder = TrainingFolder(out)
    model = copy_for_training(model, run, folder)
    if run.data_workers is None:
        run = replace(run, data_workers=default_workers(model.device))

    main = _open_main_data(model, data, from_trees, settings, folder)
    _warn_of_unused(settings, main, denoises=denoise is not None)
    _warn_of_trained_dev(model, data, from_trees)
    steps = _count_steps(settings, main)

    identity = _identity(settings, model, main)
    rate = settings.learning_rate
    if rate is None:
        # The default rate depends on the number of steps. A run that is given more keeps its rate.
        rate_for_steps = fast_recipe.learning_rate(steps)
        first_rate = folder.begun_with("default_learning_rate", rate_for_steps)
        identity["default_learning_rate"] = first_rate
        rate = rate_for_steps if first_rate is None else first_rate
    curriculum = _start_curriculum(model, main, settings, steps)
    _adapt_model(model, main, settings)

    objectives = [_main_objective(model, main, settings.optimizer, rate, curriculum)]
    dev = {str(main.objective): main.dev}
    if denoise is not None:
        noised = open_instances(denoise, "--denoise", ["denoise"], model.tokenizer)
        objectives.append(_denoising_objective(model, noised, main, settings, rate))
        dev["denoise"] = list(map(example_of, noised.sample("dev", settings.eval_instances)))
        identity["denoise"] = noised.fingerprint
    _require_positions(model, objectives)

    job = Job(objectives, steps, settings, partial(_evaluate, dev), settings.eval_every)
    with open_run(model, job, run, folder, identity, track) as training:
        training.train()
        described = f"{main.objective} instances"
        if denoise is not None:
            described += ", and denoising"
        training.finish("pretrain", described, dict(sorted(training.log.scores.items())))
    return model


def _open_main_data(
    model: Model,
    data: Paths,
    from_trees: GenerateSettings | None,
    settings: PretrainSettings,
    folder: TrainingFolder,
) -> PretrainingData:
    """The data of the main objective, which is any but denoising."""
    sampling = Sampling(
        batch_sizes={name: settings.batch_size or size for name, size in BATCH_SIZES.items()},
        seed=settings.seed,
        dev_size=settings.eval_instances,
        earlier_held_out=model.card.held_out,
        edit_share=settings.edit_share,
    )
    if from_trees is None:
        return open_stored(data, model.tokenizer, sampling)
    return open_trees(data, from_trees, model.tokenizer, sampling, folder)


def _main_objective(
    model: Model,
    data: PretrainingData,
    optimizer_name: str,
    learning_rate: float,
    curriculum: Curriculum | None,
) -> Objective:
    """The objective of `data`. With a `curriculum`, it has what the fast recipe adds."""
    if curriculum is None:
        optimizer = make_optimizer(optimizer_name, model.parameters(), learning_rate)
        return Objective(data.objective, data.source, optimizer)
    factors = dict.fromkeys(model.rule_embeddings, fast_recipe.RULE_RATE_FACTOR)
    vocabulary_size = model.backbone().token_embeddings.num_embeddings
    extra_loss = None
    if curriculum.with_aux_labels:
        extra_loss = fast_recipe.AuxiliaryLoss(*model.rule_embeddings)
    return Objective(
        data.objective,
        data.source,
        make_optimizer(optimizer_name, model.parameters(), learning_rate, factors=factors),
        extra_loss=extra_loss,
        sampled_tokens=partial(curriculum.sampled_tokens, vocabulary_size=vocabulary_size),
        second_warmup_after=curriculum.encoder_only_steps,
    )


def _denoising_objective(
    model: Model,
    noised: Instances,
    main: PretrainingData,
    settings: PretrainSettings,
    learning_rate: float,
) -> Objective:
    """Denoising, without the text of the sentences that `main` holds out."""
    seed = (settings.seed, 1)  # The main data is shuffled by (seed, 0).
    source = denoising_source(
        noised, main.held_out_sentences, model.tokenizer, settings.denoise_batch_size, seed
    )
    # Denoising has no rules, so its optimizer leaves their embeddings alone.
    optimizer = make_optimizer(settings.optimizer, model.network.parameters(), learning_rate)
    return Objective("denoise", source, optimizer)


def _evaluate(dev: Mapping[str, Sequence[EncodedExample]], training: Training) -> None:
    gradient = training.gradient
    for objective, examples in dev.items():
        if examples:
            scores = score_held_out(training.model, examples, gradient.dtype, gradient.budget)
            training.log.held_out(training.state.step, objective, scores)


def _warn_of_unused(settings: PretrainSettings, data: PretrainingData, denoises: bool) -> None:
    warn = partial(warn_of_no_effect, settings, PretrainSettings(recipe=settings.recipe))
    if not denoises:
        warn(["denoise_batch_size"], "without --denoise")
    if data.objective != "step":
        warn(["rule_scale"], f"on {data.objective}, which has no rules")
    if not settings.eval_instances:
        warn(["eval_every"], "with --eval-instances 0")
    elif not data.dev:
        log.warning("No dev sentence is new to the model, so there is no held-out loss.")


def _warn_of_trained_dev(model: Model, data: Any, from_trees: GenerateSettings | None) -> None:
    """An earlier stage that held out less may have trained on this data's dev sentences."""
    earlier = model.card.held_out
    share = Instances(data).held_out if from_trees is None else from_trees.held_out
    if earlier is None or earlier >= share:
        return
    log.warning(
        f"Warning: the model was pre-trained with --held-out {earlier:g}, and this data holds out "
        f"{share:g}. It may have seen the rest, so held-out scores use only that share, "
        f"and `step-eval held-out` needs data that is generated with --held-out {earlier:g}."
    )


def _count_steps(settings: PretrainSettings, data: PretrainingData) -> int:
    steps = (settings.epochs or _EPOCHS[data.objective]) * data.source.steps_per_epoch
    if settings.epochs:
        return min(steps, settings.max_steps or steps)
    if settings.recipe == "fast":
        steps = max(steps, fast_recipe.LEAST_STEPS)
    return settings.max_steps or steps


def _identity(settings: PretrainSettings, model: Model, data: PretrainingData) -> dict[str, Any]:
    """All that decides the weights after a given step. A run resumes only with the same."""
    return lasting_settings(settings) | {
        "command": "pretrain",
        "batch_size": settings.batch_size or BATCH_SIZES[data.objective],
        "model": model.fingerprint(),
        "data": data.source.fingerprint,
        "denoise": None,
    }


def _start_curriculum(
    model: Model, data: PretrainingData, settings: PretrainSettings, steps: int
) -> Curriculum | None:
    """The fast recipe's curriculum. A source of trees is given it, and draws its rules by it."""
    if settings.recipe != "fast":
        return None
    if data.objective == "step" and isinstance(data.source, TreeSource):
        with_aux_labels = isinstance(model.backbone(), PackedT5) and not settings.lora_rank
        knows_rules = len(model.rule_embeddings) > 0
        data.source.curriculum = Curriculum(steps, with_aux_labels, knows_rules)
        return data.source.curriculum
    if data.objective == "step":
        log.warning("Most of --recipe fast needs the trees. Give --trees in place of --data.")
    return Curriculum(steps, with_aux_labels=False)


def _adapt_model(model: Model, data: PretrainingData, settings: PretrainSettings) -> None:
    """Give `model` the rule embeddings, the card and the trained weights that `data` calls for."""
    model.prefix = None
    if data.objective == "step":
        similarity = fast_recipe.NAME_SIMILARITY if settings.recipe == "fast" else 0.0
        # Outside T5, the recipe's own `rule_scale` gives rules the scale of the token embeddings.
        unit = embedding_unit(model, PretrainSettings(recipe=settings.recipe).rule_scale)
        start_rule_embeddings(
            model,
            patterns=data.relations + data.tag_patterns,
            operations=data.operations + data.edits,
            seed=settings.seed,
            scale=settings.rule_scale * unit,
            name_similarity=similarity,
        )
    else:
        model.relation_embeddings = None
        model.operation_embeddings = None
    origin = model.card.origin
    if model.card.kind == "plain" and model.weights_path and not model.card.adapters:
        origin = Origin(model.weights_path, fingerprint_of(model.network))
    model.card = replace(data.noted_in(model.card), origin=origin)
    choose_trained(model, settings.embeddings, settings.lora_rank, settings.seed)
    if settings.blend < 1:
        blend_with_origin(model, settings.blend)


def _require_positions(model: Model, objectives: Sequence[Objective]) -> None:
    for objective in objectives:
        source, target = objective.source.longest
        if model.backbone().longest_target(source) < target:
            raise StepError(
                f"the {objective.name} data has sources of up to {source} tokens and targets of "
                f"up to {target}, and the model has too few positions for that. Use shorter texts."
            )
