"""Fine-tuning on pairs of texts, with a tunable prefix in the place of STEP's rules."""

import logging
import math
import os
from collections import Counter
from collections.abc import Callable, Sequence

import msgspec
import torch
from torch import nn

from step_datagen import StepError
from step_datagen.console.flags import validate
from step_trainer.data.examples import EncodedExample
from step_trainer.data.sources import fingerprint, pair_source
from step_trainer.loop.optimizers import make_optimizer
from step_trainer.loop.training import Objective, Training, copy_for_training, open_run
from step_trainer.model.model import Model
from step_trainer.settings import FinetuneSettings, RunSettings

Pairs = Sequence[tuple[str, str]]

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
) -> Model:
    """A copy of `model`, trained on (source, target) pairs.

    The epoch with the best score is returned, the earliest of equals; without scores, the last.
    The score is what `after_epoch(epoch, model)` returns, or else the exact match on `dev`.
    With `out`, the run is saved there and can be resumed.
    """
    settings, run = validate(settings), validate(run)
    if not pairs or (dev is not None and not dev):
        raise StepError(f"there are no {'dev' if pairs else 'training'} pairs")
    model = copy_for_training(model, run)
    examples, dev_examples = _encode(model, pairs, "training"), _encode(model, dev or (), "dev")
    log.info("fine-tuning on %d pairs; the first is %.60r, %.60r", len(pairs), *pairs[0])
    _report_escapes(model, pairs)
    source = pair_source(examples, settings.batch_size, settings.seed)
    resume_settings = msgspec.structs.asdict(settings) | {"command": "finetune", "epochs": None}
    if out is not None:
        resume_settings |= {"model": model.fingerprint(), "train": source.fingerprint}
        resume_settings |= {"dev": fingerprint(dev_examples) if dev else None}

    _set_prefix(model, settings.prefix_length)
    longest_target = source.longest[1]
    model.card = msgspec.structs.replace(model.card, finetuned=True, longest_target=longest_target)
    model.choose_trained(settings.embeddings)
    for unused in model.relation_embeddings, model.operation_embeddings:
        if unused is not None:
            unused.requires_grad_(False)
    prefix = model.prefix, settings.prefix_learning_rate
    optimizer = make_optimizer(
        settings.optimizer, model.network.parameters(), settings.learning_rate, prefix
    )
    objective = Objective("finetune", source, optimizer)
    steps = settings.epochs * source.steps_per_epoch

    with open_run(model, [objective], steps, settings, run, out, resume_settings) as training:

        def review(step: int) -> None:
            epoch, within = divmod(step, source.steps_per_epoch)
            if epoch == 0 or within:
                return
            model.card = msgspec.structs.replace(model.card, epoch=epoch)
            score = after_epoch(epoch, model) if after_epoch else None
            name = "score"
            if score is None and dev:
                name, score = "exact_match", _exact_match(model, dev_examples)
            if score is not None:
                training.log.held_out(step, objective.name, {"epoch": epoch, name: float(score)})
                _keep_if_best(training, epoch, float(score))

        training.train(review)
        if training.best_weights:
            model.load_state_dict(training.best_weights, strict=False)
            model.card = msgspec.structs.replace(model.card, epoch=training.state.best_epoch)
            log.info(
                "kept epoch %d, which scored %.4g", model.card.epoch, training.state.best_score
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


def _report_escapes(model: Model, pairs: Pairs) -> None:
    """Log the characters that are escaped, since each costs several tokens."""
    counts = Counter(character for pair in pairs for text in pair for character in text)
    escaped = [
        f"{character!r} ({count})"
        for character, count in counts.most_common()
        if character != " " and model.codec.escape(character) != character
    ]
    if escaped:
        log.info(
            "characters that T5 lacks are written as numbers, most often %s",
            ", ".join(escaped[:8]),
        )


@torch.no_grad()
def _set_prefix(model: Model, length: int) -> None:
    """Start the tuned prefix, at each position, as the mean of the pre-training prefixes."""
    if model.prefix is not None and len(model.prefix) != length:
        raise StepError(
            f"the model has a tuned prefix of {len(model.prefix)} vectors already. "
            f"Go on with --prefix-length {len(model.prefix)}."
        )
    if model.card.kind != "step" or model.prefix is not None or length == 0:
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
        state.best_epoch, state.best_score = epoch, score
        training.best_weights = {
            name: parameter.detach().to("cpu", copy=True)
            for name, parameter in training.model.named_parameters()
            if parameter.requires_grad
        }
