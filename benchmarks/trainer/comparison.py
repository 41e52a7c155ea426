"""The yardstick and the trainer, on the same batches of the same file of instances."""

import contextlib
import io
import json
import random
import time
from types import SimpleNamespace
from unittest import mock

import torch
from transformers import AutoModelForSeq2SeqLM, T5Config

from benchmarks.yardsticks import train_baseline
from step_trainer import Model, PretrainSettings
from step_trainer.data.examples import EncodedExample
from step_trainer.formats.model_card import ModelCard
from step_trainer.optimizers import make_optimizer
from step_trainer.preparing import choose_trained
from step_trainer.training import Job, Objective, open_run

T5_BASE = T5Config(d_model=768, d_ff=3072, num_layers=12, num_heads=12, decoder_start_token_id=0)
_MOST_NAMES = 128


def yardstick_rate(path, model_name, steps):
    """Instances a second, as train_baseline.py prints them."""
    arguments = ["train_baseline.py", str(path), str(model_name), str(steps)]
    with mock.patch("sys.argv", arguments), contextlib.redirect_stdout(io.StringIO()) as printed:
        train_baseline.main()
    return float(printed.getvalue())


def read_examples(path):
    numbers = {}
    with open(path, encoding="utf-8") as lines:
        return [
            EncodedExample(
                [
                    tuple(numbers.setdefault(name, len(numbers)) % _MOST_NAMES for name in rule)
                    for rule in instance["rules"].items()
                ],
                instance["source_ids"],
                instance["target_ids"],
            )
            for instance in map(json.loads, lines)
        ]


def yardstick_batches(examples, steps):
    """The batches that the yardstick draws, its warm-up first."""
    generator = random.Random(0)
    return [generator.sample(examples, train_baseline.BATCH) for _ in range(steps + 1)]


def bare_model(t5, kind="step"):
    """A model with no tokenizer, from a T5 or its name."""
    if not isinstance(t5, torch.nn.Module):
        t5 = AutoModelForSeq2SeqLM.from_pretrained(t5)
    model = Model(t5, None, {}, ModelCard(kind=kind))
    if kind == "step":
        shape = _MOST_NAMES, t5.config.hidden_size
        model.relation_embeddings = torch.nn.Parameter(torch.randn(shape))
        model.operation_embeddings = torch.nn.Parameter(torch.randn(shape))
    choose_trained(model, "auto")
    return model


def trainer_rate(model, batches, warm_up, run, longest=(1, 1), settings=PretrainSettings()):
    """Instances a second in the real training loop, after the batches of `warm_up`."""
    every = [*warm_up, *batches]
    source = SimpleNamespace(
        batch=lambda step: every[step - 1],
        batch_size=len(every[0]),
        steps_per_epoch=1,
        longest=longest,
    )
    ends = {}
    optimizer = make_optimizer(settings.optimizer, model.parameters(), 3e-4)

    def note_time(training):
        ends[training.state.step] = time.perf_counter()

    # The loop waits for the device before it evaluates: after the warm-up, and at the end.
    job = Job([Objective("step", source, optimizer)], len(every), settings, note_time, len(every))
    with open_run(model, job, run) as training:
        training._should_evaluate = (len(warm_up), len(every)).__contains__
        training.train()
    return sum(map(len, batches)) / (ends[len(every)] - ends[len(warm_up)])


def model_flops(t5, example):
    """The matrix multiplications that an example needs, forward and backward, without padding."""

    def weights(stack, part=""):
        blocks = stack.block.named_parameters()
        return sum(w.numel() for name, w in blocks if w.dim() == 2 and part in name)

    (source, target), config = example.lengths(), t5.config
    from_source = 2 * weights(t5.decoder, "EncDecAttention.k")
    linear = source * (weights(t5.encoder) + from_source)
    linear += target * (weights(t5.decoder) - from_source)
    pairs = config.num_layers * source**2 + config.num_decoder_layers * target * (target + source)
    # The output layer is frozen, so it needs no gradient of its own.
    output = target * t5.lm_head.weight.numel()
    return 6 * (linear + 2 * pairs * config.num_heads * config.d_kv) + 4 * output
