"""Pre-training: the data's objective, in alternation with denoising."""

import logging
import os
from collections.abc import Sequence
from functools import partial
from itertools import islice

import msgspec
import torch
from torch import Tensor, nn

from step_datagen import Instances, StepError
from step_datagen.console.flags import validate
from step_trainer.data.sources import BatchOrder, example_of
from step_trainer.loop import scoring as held_out
from step_trainer.loop.optimizers import Objective, adafactor, choose_trained, example_as_long_as
from step_trainer.loop.training import opened, own_copy
from step_trainer.model.card import ModelCard
from step_trainer.model.model import Model
from step_trainer.settings import BATCH_SIZES, PretrainSettings, RunSettings, pretraining_steps

_PREFIX_SAMPLE = 512

log = logging.getLogger(__name__)


def pretrain(
    model: Model | str | os.PathLike[str],
    data: str | os.PathLike[str],
    out: str | os.PathLike[str],
    settings: PretrainSettings = PretrainSettings(),
    *,
    denoise: str | os.PathLike[str] | None = None,
    run: RunSettings = RunSettings(),
) -> Model:
    """Train a copy of `model` on the instances in the folder `data`, or resume that in `out`."""
    settings, run = validate(settings), validate(run)
    main = _open(data, "--data", tuple(BATCH_SIZES))
    sources = [main] if denoise is None else [main, _open(denoise, "--denoise", ("denoise",))]
    model = own_copy(model, run)
    for instances in sources:
        require_tokenizer(instances, model)

    batch_size = settings.batch_size or BATCH_SIZES[main.objective]
    sizes = batch_size, settings.denoise_batch_size
    orders = [
        BatchOrder(
            instances.shard_counts("train"),
            partial(instances.read_shard, split="train"),
            sizes[number],
            (settings.seed, number),
        )
        for number, instances in enumerate(sources)
    ]
    steps = pretraining_steps(settings, main.objective, orders[0].steps_per_epoch)

    deciding = msgspec.structs.asdict(settings) | {
        "command": "pretrain",
        "model": model.fingerprint(),
        "data": main.fingerprint,
        "denoise": None if denoise is None else sources[1].fingerprint,
        "batch_size": batch_size,
    }
    for free in "max_steps", "epochs", "eval_every", "eval_instances":
        del deciding[free]

    _adapt(model, main, orders[0], settings)
    choose_trained(model, settings.embeddings)
    # Denoising has no rules, so its optimizer leaves their embeddings alone.
    trained = list(model.parameters()), list(model.t5.parameters())
    objectives = [
        Objective(
            instances.objective,
            orders[number],
            adafactor((trained[number], settings.learning_rate)),
            example_as_long_as(instances.longest_source, instances.longest_target),
        )
        for number, instances in enumerate(sources)
    ]
    dev = {
        s.objective: list(map(example_of, s.sample("dev", settings.eval_instances)))
        for s in sources
    }
    if settings.eval_instances and not dev[main.objective]:
        log.warning("%s has no dev instances, so there is no held-out loss", os.fspath(data))

    with opened(model, objectives, steps, settings, run, out, deciding) as training:

        def review(step: int) -> None:
            gradient = training.gradient
            for name, examples in dev.items():
                if examples and (step % settings.eval_every == 0 or step == steps):
                    scores = held_out.measure(model, examples, gradient.dtype, gradient.budget)
                    training.journal.held_out(step, name, scores)

        training.train(review)
    return model


def _open(folder: str | os.PathLike[str], flag: str, objectives: Sequence[str]) -> Instances:
    instances = Instances(folder)
    if instances.objective not in objectives:
        raise StepError(
            f"{flag} {os.fspath(folder)} holds {instances.objective} instances, and must hold "
            f"{' or '.join(objectives)}. See step-datagen generate --objective."
        )
    if not instances.count("train"):
        raise StepError(f"{flag} {os.fspath(folder)} has no training instances")
    return instances


def require_tokenizer(instances: Instances, model: Model) -> None:
    if instances.tokenizer_fingerprint != model.tokenizer.fingerprint:
        raise StepError(
            f"the {instances.objective} data was made with the tokenizer of "
            f"{instances.tokenizer_name}, and the model has another. Generate the data again, "
            "with --tokenizer naming the model."
        )


def _adapt(model: Model, data: Instances, order: BatchOrder, settings: PretrainSettings) -> None:
    """Make `model` one of the data's kind. Rule embeddings that it has already are kept."""
    assert data.objective != "denoise"
    old, model.prefix = model.card, None
    sample = []
    if data.objective == "step":
        generator = torch.Generator().manual_seed(settings.seed)

        def embeddings(
            keys: Sequence[object], known: Sequence[object], rows: Tensor | None
        ) -> nn.Parameter:
            new = torch.randn(len(keys), model.t5.config.d_model, generator=generator)
            new = new.to(model.device) * settings.rule_scale
            for number, key in enumerate(keys):
                if rows is not None and key in known:
                    new[number] = rows[known.index(key)].detach()
            return nn.Parameter(new)

        model.relation_embeddings = embeddings(
            data.relations, old.relations, model.relation_embeddings
        )
        model.operation_embeddings = embeddings(
            data.operations, old.operations, model.operation_embeddings
        )
        first = (e for step in range(order.steps_per_epoch) for e in order.batch(step + 1))
        sample = [tuple(example.rule_ids) for example in islice(first, _PREFIX_SAMPLE)]
    else:
        model.relation_embeddings = model.operation_embeddings = None
    model.card = ModelCard(
        kind=data.objective,
        dialect=data.dialect,
        held_out=data.held_out,
        longest_target=data.longest_target,
        relations=data.relations,
        operations=data.operations,
        prefix_sample=tuple(sample),
    )
