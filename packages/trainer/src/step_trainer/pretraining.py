"""Pre-training: the data's objective, in alternation with denoising."""

import logging
import os
from collections.abc import Sequence
from itertools import islice

import msgspec
import torch
from torch import Tensor, nn

from step_datagen import Instances, StepError
from step_datagen.console.flags import validate
from step_trainer.data.sources import BatchSource, example_of, shard_source
from step_trainer.loop.optimizers import adafactor
from step_trainer.loop.scoring import score_held_out
from step_trainer.loop.training import Objective, copy_for_training, open_run
from step_trainer.model.card import ModelCard
from step_trainer.model.model import Model
from step_trainer.settings import PretrainSettings, RunSettings

BATCH_SIZES = {"step": 80, "simple-step": 30, "dep-parse": 48}
_EPOCHS = {"step": 1, "simple-step": 1, "dep-parse": 2}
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
    folders = [main] if denoise is None else [main, _open(denoise, "--denoise", ("denoise",))]
    model = copy_for_training(model, run)
    for instances in folders:
        model.require_tokenizer_of(instances)

    batch_size = settings.batch_size or BATCH_SIZES[main.objective]
    sizes = batch_size, settings.denoise_batch_size
    sources = [shard_source(f, sizes[n], (settings.seed, n)) for n, f in enumerate(folders)]
    steps = (settings.epochs or _EPOCHS[main.objective]) * sources[0].steps_per_epoch
    if settings.max_steps:
        steps = min(steps, settings.max_steps) if settings.epochs else settings.max_steps

    resume_settings = msgspec.structs.asdict(settings) | {
        "command": "pretrain",
        "model": model.fingerprint(),
        "data": main.fingerprint,
        "denoise": None if denoise is None else folders[1].fingerprint,
        "batch_size": batch_size,
    }
    for free in "max_steps", "epochs", "eval_every", "eval_instances":
        del resume_settings[free]

    _adapt(model, main, sources[0], settings)
    model.choose_trained(settings.embeddings)
    # Denoising has no rules, so its optimizer leaves their embeddings alone.
    trained = list(model.parameters()), list(model.network.parameters())
    objectives = [
        Objective(f.objective, sources[n], adafactor((trained[n], settings.learning_rate)))
        for n, f in enumerate(folders)
    ]
    dev = {
        s.objective: list(map(example_of, s.sample("dev", settings.eval_instances)))
        for s in folders
    }
    if settings.eval_instances and not dev[main.objective]:
        log.warning("%s has no dev instances, so there is no held-out loss", os.fspath(data))

    with open_run(model, objectives, steps, settings, run, out, resume_settings) as training:

        def review(step: int) -> None:
            gradient = training.gradient
            for name, examples in dev.items():
                if examples and (step % settings.eval_every == 0 or step == steps):
                    scores = score_held_out(model, examples, gradient.dtype, gradient.budget)
                    training.log.held_out(step, name, scores)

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


def _adapt(model: Model, data: Instances, source: BatchSource, settings: PretrainSettings) -> None:
    """Make `model` one of the data's kind. Rule embeddings that it has already are kept."""
    assert data.objective != "denoise"
    old, model.prefix = model.card, None
    sample = []
    if data.objective == "step":
        width = model.backbone().token_embeddings.embedding_dim
        generator = torch.Generator().manual_seed(settings.seed)

        def embeddings(
            keys: Sequence[object], known: Sequence[object], rows: Tensor | None
        ) -> nn.Parameter:
            new = torch.randn(len(keys), width, generator=generator)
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
        first = (e for step in range(source.steps_per_epoch) for e in source.batch(step + 1))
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
