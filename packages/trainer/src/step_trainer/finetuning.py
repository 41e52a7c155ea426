"""Fine-tuning on pairs of texts, with a tunable prefix in the place of STEP's rules."""

import logging
import os
import sys

from msgspec.structs import asdict, replace

from step_datagen import StepError
from step_datagen.console import validate, warn_of_no_effect
from step_trainer import tagging
from step_trainer.checkpoints import TrainingFolder
from step_trainer.data.pairs import EncodedPairs, Pairs, escaped_in
from step_trainer.decoding.learning import learn_from_pairs
from step_trainer.epoch_selection import (
    AfterEpoch,
    DevMetric,
    EpochSelection,
    dev_outputs,
    restore_best_epoch,
)
from step_trainer.finetuning_folder import require_resumable, text_fingerprints
from step_trainer.finetuning_recipe import plan_finetuning
from step_trainer.hardware import reporting_out_of_memory
from step_trainer.labelling.labelled import remember_sources
from step_trainer.model import Model
from step_trainer.optimizers import make_optimizer, parameter_group
from step_trainer.preparing import (
    blend_for_finetuning,
    choose_trained,
    copy_for_training,
    embedding_unit,
    start_prefix,
    start_tagger,
)
from step_trainer.run_log import Track
from step_trainer.settings import FinetunePlan, FinetuneSettings, RunSettings
from step_trainer.training import Job, Objective, open_run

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
    dev_metric: DevMetric | None = None,
    out: str | os.PathLike[str] | None = None,
    run: RunSettings = RunSettings(),
    after_epoch: AfterEpoch | None = None,
    track: Track | None = None,
) -> Model:
    """A copy of `model`, trained on (source, target) pairs.

    The epoch with the best score is returned, the earliest of equals; without scores, the last.
    The score is what `after_epoch(epoch, model)` returns, or else that on `dev`: exact match,
    or what `dev_metric` makes of the outputs.
    With `out`, the run is saved there and can be resumed. `track(figures, step)` gets all that
    is logged.
    """
    settings = validate(settings)
    run = validate(run)
    if not pairs:
        raise StepError("there are no training pairs")
    if dev is not None and not dev:
        raise StepError("there are no dev pairs")
    folder = None
    earlier = None
    if out is not None:
        require_resumable(out, pairs, dev, settings)
        folder = TrainingFolder(out)
        earlier = folder.begun_settings()

    model = copy_for_training(model, run, folder)
    escaped = escaped_in(pairs, model.codec).union(model.card.escaped)
    model.card = replace(model.card, escaped="".join(sorted(escaped)))
    train = EncodedPairs(pairs, "training", model.encode)
    dev_set = EncodedPairs(dev, "dev", model.encode) if dev else None
    overlap_note = dev_set.note_overlap(train) if dev_set else ""

    plan = plan_finetuning(
        settings,
        len(train.examples),
        card=model.card,
        many_new_words=train.has_many_new_words,
        earlier=earlier,
    )
    _announce(plan, train)
    prefix_length = _choose_prefix_length(model, plan, settings)
    _require_positions(model, train, prefix_length)
    if dev_set:
        _require_positions(model, dev_set, prefix_length)

    # All that decides the weights after a given step. More epochs may be added to a run.
    identity = asdict(plan) | {"command": "finetune", "epochs": None}
    identity["prefix_length"] = prefix_length
    if folder:
        identity["model"] = model.fingerprint()
        identity["train"] = train.fingerprint
        identity["dev"] = dev_set.fingerprint if dev_set else None
        for key, fingerprint in text_fingerprints(pairs, dev).items():
            identity[key] = folder.begun_with(key, fingerprint)

    choose_trained(model, plan.embeddings, plan.lora_rank, plan.seed)
    plan = replace(plan, blend=blend_for_finetuning(model, plan.blend, folder))
    start_prefix(model, prefix_length, plan.seed)
    start_tagger(model, train.examples, plan.tag_weight)
    if not model.tagger:
        if isinstance(settings, FinetuneSettings) and settings.tag_weight:
            log.warning(
                "Warning: --tag-weight needs a T5 without LoRA, and targets that are edits."
            )
        plan = replace(plan, tag_weight=0.0)  # The card says what was done.
    model.card = learn_from_pairs(model.card, train)
    model.card = remember_sources(model.card, [pair.source for pair in train.pairs])

    selection = EpochSelection(plan, dev_set, dev_metric, after_epoch)
    job = _make_job(model, plan, train, selection)
    with open_run(model, job, run, folder, identity, track) as training:
        training.train()
        restore_best_epoch(training)
        model.tagger = None
        scores = {}
        if dev_set and not after_epoch and not dev_metric:
            exact_match = dev_set.exact_match(dev_outputs(model, dev_set))
            scores[f"dev exact_match{overlap_note}"] = exact_match
            log.info("dev exact_match%s: %.4g", overlap_note, exact_match)
        training.finish("finetune", f"{len(train.examples):,} pairs", scores)
    return model


def _announce(plan: FinetunePlan, train: EncodedPairs) -> None:
    log.info("fine-tuning by the %s recipe on %d pairs", plan.recipe, len(train.examples))
    # A person sees at once if the columns are wrong, but a job's log must hold no user's text.
    if sys.stderr.isatty():
        first = train.pairs[0]
        print(f"The first is {first.source!r:.60}, {first.references[0]!r:.60}", file=sys.stderr)


def _make_job(
    model: Model, plan: FinetunePlan, train: EncodedPairs, selection: EpochSelection
) -> Job:
    for unused in model.rule_embeddings:
        unused.requires_grad_(False)
    optimizer = make_optimizer(plan.optimizer, model.network.parameters(), plan.learning_rate)
    if model.prefix is not None:
        prefix_rate = plan.prefix_learning_rate * embedding_unit(model, _T5_EMBEDDING_SCALE)
        optimizer.add_param_group(parameter_group([model.prefix], prefix_rate, weight_decay=0.0))
    if model.tagger:
        optimizer.add_param_group(parameter_group([model.tagger.head], tagging.LEARNING_RATE))
    source = train.source(plan.batch_size, plan.seed)
    return Job(
        objectives=[Objective("finetune", source, optimizer, extra_loss=model.tagger)],
        steps=plan.epochs * source.steps_per_epoch,
        settings=plan,
        evaluate=selection.evaluate,
        evaluate_every=selection.interval * source.steps_per_epoch,
        patience=selection.patience,
        keeps_checkpoints=False,
    )


def _choose_prefix_length(
    model: Model, plan: FinetunePlan, settings: FinetuneSettings | FinetunePlan
) -> int:
    length = plan.prefix_length
    if length is None:
        usual = _PREFIX_LENGTH if model.card.kind == "step" else 0
        length = model.prefix_length or usual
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
