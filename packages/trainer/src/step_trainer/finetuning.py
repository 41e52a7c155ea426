"""Fine-tuning on pairs of texts, with a tunable prefix in the place of STEP's rules."""

import logging
import math
import os
from collections.abc import Callable
from functools import partial

import torch
from msgspec.structs import asdict, replace

from step_datagen import StepError
from step_datagen.console import validate, warn_of_no_effect
from step_trainer import tagging
from step_trainer.checkpoints import TrainingFolder
from step_trainer.data.pairs import EncodedPairs, Pairs, escaped_in
from step_trainer.decoding.learning import learn_from_pairs
from step_trainer.exports.checking import store_dev_sources
from step_trainer.finetuning_recipe import EVALUATIONS, PATIENCE, plan_finetuning, usual_recipe
from step_trainer.hardware import reporting_out_of_memory
from step_trainer.model import Model
from step_trainer.optimizers import make_optimizer
from step_trainer.preparing import (
    blend_with_origin,
    choose_trained,
    copy_for_training,
    embedding_unit,
    start_prefix,
    start_tagger,
)
from step_trainer.run_log import Track
from step_trainer.scoring import score_held_out
from step_trainer.settings import FinetunePlan, FinetuneSettings, RunSettings
from step_trainer.training import Job, Objective, Training, open_run

AfterEpoch = Callable[[int, Model], float | None]

_PREFIX_LENGTH = 10
_T5_EMBEDDING_SCALE = 23
"""The standard deviation of t5-small's token embeddings, for which the prefix's rate is meant."""

log = logging.getLogger(__name__)


@reporting_out_of_memory("fine-tuning")
def finetune(
    model: Model | str | os.PathLike[str],
    pairs: Pairs,
    settings: FinetuneSettings | FinetunePlan = FinetuneSettings(),
    *,
    dev: Pairs | None = None,
    out: str | os.PathLike[str] | None = None,
    run: RunSettings = RunSettings(),
    after_epoch: AfterEpoch | None = None,
    track: Track | None = None,
) -> Model:
    """A copy of `model`, trained on (source, target) pairs.

    The epoch with the best score is returned, the earliest of equals; without scores, the last.
    The score is what `after_epoch(epoch, model)` returns, or else that on `dev`.
    With `out`, the run is saved there and can be resumed. `track(figures, step)` gets all that
    is logged.
    """
    settings, run = validate(settings), validate(run)
    if not pairs or (dev is not None and not dev):
        raise StepError(f"there are no {'dev' if pairs else 'training'} pairs")
    folder = None if out is None else TrainingFolder(out)
    model = copy_for_training(model, run, folder)
    escaped = escaped_in(pairs, model.codec).union(model.card.escaped)
    model.card = replace(model.card, escaped="".join(sorted(escaped)))
    train = EncodedPairs(pairs, "training", model.encode)
    dev_set = EncodedPairs(dev, "dev", model.encode) if dev else None
    dev_note = dev_set.note_overlap(train) if dev_set else ""

    recipe = usual_recipe(model.card, len(train.examples))
    recipe = folder.begun_with("recipe", recipe) if folder else recipe
    plan = plan_finetuning(settings, len(train.examples), recipe, train.adds_much)
    log.info(
        "fine-tuning by the %s recipe on %d pairs; the first is %.60r, %.60r",
        *(plan.recipe, len(train.examples), train.pairs[0].source, train.pairs[0].references[0]),
    )
    length = _choose_prefix_length(model, plan, settings)
    for encoded in filter(None, [train, dev_set]):
        _require_positions(model, encoded, length)
    identity = asdict(plan) | {"command": "finetune", "epochs": None, "prefix_length": length}
    if folder:
        identity |= {"model": model.fingerprint(), "train": train.fingerprint}
        identity |= {"dev": dev_set and dev_set.fingerprint}

    choose_trained(model, plan.embeddings, plan.lora_rank, plan.seed)
    plan, blend_note = _blend(model, plan)
    start_prefix(model, length, plan.seed)
    start_tagger(model, train.examples, plan.tag_weight)
    if not model.tagger and isinstance(settings, FinetuneSettings) and settings.tag_weight:
        log.warning("Warning: --tag-weight needs a T5 without LoRA, and targets that are edits.")
    plan = plan if model.tagger else replace(plan, tag_weight=0.0)  # For the card.
    model.card = learn_from_pairs(model.card, train)

    job = _make_job(model, plan, train, dev_set, after_epoch)
    with open_run(model, job, run, folder, identity, track) as training:
        if folder:
            store_dev_sources(folder.path, [pair[0] for pair in dev or ()])
        training.train()
        _restore_best(training)
        model.tagger, scores = None, {}
        if dev_set and not after_epoch:
            scores[f"dev exact_match{dev_note}"] = score = _exact_match(model, dev_set)
            log.info("dev exact_match%s: %.4g", dev_note, score)
        training.finish("finetune", f"{len(train.examples):,} pairs{blend_note}", scores)
    return model


def _make_job(
    model: Model,
    plan: FinetunePlan,
    train: EncodedPairs,
    dev: EncodedPairs | None,
    after_epoch: AfterEpoch | None,
) -> Job:
    for unused in model.rule_embeddings:
        unused.requires_grad_(False)
    prefix = model.prefix, plan.prefix_learning_rate * embedding_unit(model, _T5_EMBEDDING_SCALE)
    weights, source = model.network.parameters(), train.source(plan.batch_size, plan.seed)
    optimizer = make_optimizer(plan.optimizer, weights, plan.learning_rate, prefix)
    if model.tagger:
        optimizer.add_param_group({"params": model.tagger.head, "peak_lr": tagging.LEARNING_RATE})
    interval, patience = 1, math.inf
    if plan.recipe == "fast" and not after_epoch:
        interval = math.ceil(plan.epochs / EVALUATIONS)
        patience = PATIENCE * interval
    return Job(
        objectives=[Objective("finetune", source, optimizer)],
        steps=plan.epochs * source.steps_per_epoch,
        settings=plan,
        evaluate=partial(_evaluate, plan, dev, after_epoch),
        evaluate_every=interval * source.steps_per_epoch,
        patience=patience,
    )


def _evaluate(
    plan: FinetunePlan, dev: EncodedPairs | None, after_epoch: AfterEpoch | None, training: Training
) -> None:
    model, epoch = training.model, training.epoch
    if not epoch:
        return
    model.card = replace(model.card, epoch=epoch)
    score = after_epoch(epoch, model) if after_epoch else None
    scores = {} if score is None else {"score": float(score)}
    if dev and not scores:
        scores["exact_match"] = _exact_match(model, dev)
        if plan.recipe == "fast":  # On hard tasks, exact match alone is all ties.
            dtype, budget = training.gradient.dtype, training.gradient.budget
            forced = score_held_out(model, dev.examples, dtype, budget)
            scores["token_accuracy"] = forced["token_accuracy"]
    if scores:
        training.log.held_out(training.state.step, "finetune", {"epoch": epoch} | scores)
        _keep_if_best(training, sum(scores.values()))


def _exact_match(model: Model, dev: EncodedPairs) -> float:
    # An output that is longer than every target is wrong however it goes on.
    outputs = model.predict_ids(dev.inputs, max_tokens=8 + dev.longest[1])
    return dev.exact_match(map(model.codec.decode, outputs))


def _keep_if_best(training: Training, score: float) -> None:
    state = training.state
    if not math.isnan(score) and (state.best_score is None or score > state.best_score):
        training.best_weights = {
            name: parameter.detach().to("cpu", copy=True)
            for name, parameter in training.model.named_parameters()
            if parameter.requires_grad
        }
        # Last, since a stop may break off an evaluation at any point.
        state.best_epoch, state.best_score = training.epoch, score


def _restore_best(training: Training) -> None:
    model = training.model
    if training.best_weights:
        model.load_state_dict(training.best_weights, strict=False)
        model.card = replace(model.card, epoch=training.state.best_epoch)
        log.info("kept epoch %d, which scored best", model.card.epoch)
    # Only the first process has evaluated the epochs.
    kept = torch.tensor(model.card.epoch or 0, device=model.device)
    training.processes.share([kept, *(parameter.data for parameter in model.parameters())])
    model.card = replace(model.card, epoch=int(kept))


def _choose_prefix_length(
    model: Model, plan: FinetunePlan, settings: FinetuneSettings | FinetunePlan
) -> int:
    length = plan.prefix_length
    if length is None:
        length = model.prefix_length or _PREFIX_LENGTH * (model.card.kind == "step")
    if model.prefix is not None and len(model.prefix) != length:
        raise StepError(
            f"the model has a tuned prefix of {len(model.prefix)} vectors already. "
            f"Go on with --prefix-length {len(model.prefix)}."
        )
    if not length:
        where = "without a prefix; see --prefix-length"
        warn_of_no_effect(settings, type(settings)(), ["prefix_learning_rate"], where)
    return length


def _require_positions(model: Model, pairs: EncodedPairs, prefix_length: int) -> None:
    backbone = model.backbone()
    for place, example in zip(pairs.places, pairs.examples, strict=True):
        if backbone.longest_target(example.lengths(prefix_length)[0]) < len(example.target_ids):
            raise StepError(f"the model has too few positions for {place}. Split it up.")


def _blend(model: Model, plan: FinetunePlan) -> tuple[FinetunePlan, str]:
    """Blend a pre-trained model. Returns the plan as carried out, and a note for the card."""
    if plan.blend == 1 or model.card.kind == "plain" or model.card.finetuned:
        return replace(plan, blend=1.0), ""
    try:
        blend_with_origin(model, plan.blend)
    except StepError as why:
        log.warning("Warning: the model is not blended with its base, and may learn less: %s", why)
        return replace(plan, blend=1.0), ", not blended, for lack of the unchanged base"
    log.info("blended with its base, keeping %g of pre-training's change", plan.blend)
    return plan, ""
