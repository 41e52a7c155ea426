"""Fine-tuning on pairs of texts, with a tunable prefix in the place of STEP's rules."""

import logging
import math
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec
import torch
from torch import nn

from step_datagen import StepError
from step_datagen.console.flags import validate, warn_of_no_effect
from step_trainer.data.examples import EncodedExample
from step_trainer.data.sources import fingerprint, pair_source
from step_trainer.loop.checkpoints import TrainingFolder
from step_trainer.loop.logs import Track
from step_trainer.loop.optimizers import make_optimizer
from step_trainer.loop.training import Objective, Training, copy_for_training, open_run
from step_trainer.model.model import Model
from step_trainer.model.trained_parts import choose_trained
from step_trainer.settings import FinetuneSettings, RunSettings

Pairs = Sequence[tuple[str, str]]

_PREFIX_LENGTH = 10
_COMMON_TOKENS = 5000
_MANY_ESCAPES, _MOST_RECORDED_ESCAPES = 0.05, 500
_T5_EMBEDDING_SCALE = 23
"""The standard deviation of t5-small's token embeddings, for which the prefix's rate is meant."""

log = logging.getLogger(__name__)


def finetune(
    model: Model | str | os.PathLike[str],
    pairs: Pairs,
    settings: FinetuneSettings = FinetuneSettings(),
    *,
    dev: Pairs | None = None,
    out: str | os.PathLike[str] | None = None,
    run: RunSettings = RunSettings(),
    after_epoch: Callable[[int, Model], float | None] | None = None,
    track: Track | None = None,
) -> Model:
    """A copy of `model`, trained on (source, target) pairs.

    The epoch with the best score is returned, the earliest of equals; without scores, the last.
    The score is what `after_epoch(epoch, model)` returns, or else the exact match on `dev`.
    With `out`, the run is saved there and can be resumed. `track(figures, step)` gets all that
    is logged.
    """
    settings, run = validate(settings), validate(run)
    if not pairs or (dev is not None and not dev):
        raise StepError(f"there are no {'dev' if pairs else 'training'} pairs")
    model = copy_for_training(model, run)
    examples, dev_examples = _encode(model, pairs, "training"), _encode(model, dev or (), "dev")
    log.info("fine-tuning on %d pairs; the first is %.60r, %.60r", len(pairs), *pairs[0])
    escaped = _report_escapes(model, pairs)
    source = pair_source(examples, settings.batch_size, settings.seed)
    resume_settings = msgspec.structs.asdict(settings) | {"command": "finetune", "epochs": None}
    earlier = TrainingFolder(out).settings_in_force() if out is not None else {}
    length, prefix_settings = _choose_prefix(model, settings, earlier)
    resume_settings |= prefix_settings
    if out is not None:
        resume_settings |= {"model": model.fingerprint(), "train": source.fingerprint}
        resume_settings |= {"dev": fingerprint(dev_examples) if dev else None}

    _set_prefix(model, length, settings.seed)
    longest_target = source.longest[1]
    model.card = msgspec.structs.replace(
        model.card,
        finetuned=True,
        longest_target=longest_target,
        escaped="".join(dict.fromkeys(escaped + model.card.escaped)),
    )
    choose_trained(model, settings.embeddings, settings.lora_rank, settings.seed)
    backbone = model.backbone()
    for number, example in enumerate(examples, 1):
        if backbone.longest_target(example.lengths(length)[0]) < len(example.target_ids):
            raise StepError(f"the model has too few positions for pair {number}. Split it up.")
    for unused in model.relation_embeddings, model.operation_embeddings:
        if unused is not None:
            unused.requires_grad_(False)
    prefix = model.prefix, settings.prefix_learning_rate * model.embedding_unit(_T5_EMBEDDING_SCALE)
    optimizer = make_optimizer(
        settings.optimizer, model.network.parameters(), settings.learning_rate, prefix
    )
    objective = Objective("finetune", source, optimizer)
    steps = settings.epochs * source.steps_per_epoch

    with open_run(
        model, [objective], steps, settings, run, out, resume_settings, track
    ) as training:

        def review(step: int) -> None:
            epoch = step // source.steps_per_epoch
            model.card = msgspec.structs.replace(model.card, epoch=epoch)
            score = after_epoch(epoch, model) if after_epoch else None
            name = "score"
            if score is None and dev:
                name, score = "exact_match", _exact_match(model, dev_examples)
            if score is not None:
                training.log.held_out(step, objective.name, {"epoch": epoch, name: float(score)})
                _keep_if_best(training, epoch, float(score))

        training.train(review, lambda step: step > 0 and step % source.steps_per_epoch == 0)
        if training.best_weights:
            model.load_state_dict(training.best_weights, strict=False)
            model.card = msgspec.structs.replace(model.card, epoch=training.state.best_epoch)
            log.info(
                "kept epoch %d, which scored %.4g", model.card.epoch, training.state.best_score
            )
        # Only the first process has reviewed the epochs.
        kept = torch.tensor(model.card.epoch or 0, device=model.device)
        training.processes.share([kept, *(parameter.data for parameter in model.parameters())])
        model.card = msgspec.structs.replace(model.card, epoch=int(kept))
        best = None if after_epoch else training.state.best_score
        training.record_stage(
            "finetune", f"{len(pairs):,} pairs", {} if best is None else {"dev exact_match": best}
        )
    return model


def _encode(model: Model, pairs: Pairs, name: str) -> list[EncodedExample]:
    return [
        EncodedExample(
            (),
            model.encode(source, f"the source of {name} pair {number}"),
            model.encode(target, f"the target of {name} pair {number}"),
        )
        for number, (source, target) in enumerate(pairs, 1)
    ]


def _report_escapes(model: Model, pairs: Pairs) -> str:
    """Log and return the characters that are escaped, since each costs several tokens."""
    counts = Counter(character for pair in pairs for text in pair for character in text)
    escaped = Counter({c: n for c, n in counts.items() if model.codec.escape(c) not in (c, "")})
    shown = ", ".join(f"{character!r} ({count})" for character, count in escaped.most_common(8))
    if escaped:
        log.info("characters that the tokenizer lacks are written as numbers, most often %s", shown)
    if sum(n for c, n in escaped.items() if c.isalpha()) > _MANY_ESCAPES * counts.total():
        log.warning(
            "Warning: the tokenizer lacks many letters of this text. A model that knows the "
            "script, such as google/mt5-base, will learn far better."
        )
    return "".join(
        character
        for character, _ in escaped.most_common(_MOST_RECORDED_ESCAPES)
        if character.isprintable()
    )


def _choose_prefix(
    model: Model, settings: FinetuneSettings, earlier: Mapping[str, Any]
) -> tuple[int, dict[str, Any]]:
    """The prefix's length, and the settings that say so in the folder. `earlier` are its own."""
    length, plain = settings.prefix_length, model.card.kind != "step"
    if plain and earlier and "plain_prefix" not in earlier:
        # Such a run stores both settings, and has no prefix whatever they say.
        names = "prefix_length", "prefix_learning_rate"
        warn_of_no_effect(settings, FinetuneSettings(), names, "on a run that began without one")
        return 0, {name: earlier[name] for name in names} | {"plain_prefix": False}
    if length is None:
        length = model.prefix_length or _PREFIX_LENGTH * (model.card.kind == "step")
    if model.prefix is not None and len(model.prefix) != length:
        raise StepError(
            f"the model has a tuned prefix of {len(model.prefix)} vectors already. "
            f"Go on with --prefix-length {len(model.prefix)}."
        )
    if not length:
        where = "without a prefix; see --prefix-length"
        warn_of_no_effect(settings, FinetuneSettings(), ["prefix_learning_rate"], where)
    return length, {"prefix_length": length, "plain_prefix": plain and length > 0}


@torch.no_grad()
def _set_prefix(model: Model, length: int, seed: int) -> None:
    """Start the tuned prefix as the mean of the pre-training prefixes, or else as common tokens."""
    if model.prefix is not None or length == 0:
        return
    if model.card.kind != "step":
        rows = model.backbone().token_embeddings.weight[:_COMMON_TOKENS]
        drawn = torch.randint(len(rows), [length], generator=torch.Generator().manual_seed(seed))
        model.prefix = nn.Parameter(rows[drawn.to(model.device)])
        return
    sample = model.card.prefix_sample
    means = []
    for position in range(max(map(len, sample))):
        rule_ids = [rules[position] for rules in sample if position < len(rules)]
        means.append(model.rule_vectors(torch.tensor(rule_ids, device=model.device)).mean(0))
    # Past the longest pre-training prefix, the means repeat.
    model.prefix = nn.Parameter(torch.stack([means[n % len(means)] for n in range(length)]))


def _exact_match(model: Model, examples: Sequence[EncodedExample]) -> float:
    # An output that is longer than every target is wrong however it goes on.
    limit = 8 + max(len(example.target_ids) for example in examples)
    outputs = model.predict_ids(examples, max_tokens=limit)
    right = sum(
        model.codec.decode(output).split() == model.codec.decode(example.target_ids).split()
        for output, example in zip(outputs, examples, strict=True)
    )
    return 100 * right / len(examples)


def _keep_if_best(training: Training, epoch: int, score: float) -> None:
    state = training.state
    if not math.isnan(score) and (state.best_score is None or score > state.best_score):
        training.best_weights = {
            name: parameter.detach().to("cpu", copy=True)
            for name, parameter in training.model.named_parameters()
            if parameter.requires_grad
        }
        # Last, since a stop may break off a review at any point.
        state.best_epoch, state.best_score = epoch, score
