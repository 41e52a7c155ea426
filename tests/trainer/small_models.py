"""Random models with a vocabulary of 64 tokens, and random examples for them."""

import json
import random

import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

from step_trainer import Model
from step_trainer.data.examples import EncodedExample
from step_trainer.formats.model_card import ModelCard

VOCABULARY = 64
ARCHITECTURES = {
    "t5": ("t5", {}),
    "t5-1.1": ("t5", {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}),
    "mt5": ("mt5", {}),
}


def small_model(architecture="t5", prefix=0, **changes):
    model_type, options = ARCHITECTURES[architecture]
    sizes = {"d_model": 32, "d_kv": 8, "num_heads": 3, "d_ff": 48, "vocab_size": VOCABULARY}
    layers = {"num_layers": 2, "num_decoder_layers": 3, "decoder_start_token_id": 0}
    config = transformers.AutoConfig.for_model(model_type, **(sizes | layers | options | changes))
    torch.manual_seed(0)
    t5 = transformers.AutoModelForSeq2SeqLM.from_config(config).eval()
    if architecture == "t5-1.1":
        t5.lm_head.weight = torch.nn.Parameter(torch.randn_like(t5.shared.weight) / 4)
    model = Model(t5, None, {}, ModelCard(kind="step"))
    model.relation_embeddings = torch.nn.Parameter(torch.randn(5, config.d_model))
    model.operation_embeddings = torch.nn.Parameter(torch.randn(4, config.d_model))
    if prefix:
        model.prefix = torch.nn.Parameter(torch.randn(prefix, config.d_model))
    return model


def random_examples(count, longest=40, rules=True):
    generator = random.Random(count)

    def ids():
        return [*generator.choices(range(2, VOCABULARY), k=generator.randrange(longest)), 1]

    def rule_ids():
        relations = sorted(generator.sample(range(5), generator.randrange(6) if rules else 0))
        return tuple((relation, generator.randrange(4)) for relation in relations)

    return [EncodedExample(rule_ids(), ids(), ids()) for _ in range(count)]


def embed_one(model, example):
    """The encoder's input for one example, written without the trainer's help."""
    rules = [model.relation_embeddings[r] + model.operation_embeddings[o] for r, o in example[0]]
    prefix = rules if model.prefix is None else list(model.prefix)
    return torch.stack([*prefix, *model.t5.shared(torch.tensor(example[1], device=model.device))])[
        None
    ]


def embed_padded(model, examples):
    """The inputs and the attention mask that transformers takes."""
    rows = [embed_one(model, example)[0] for example in examples]
    real = [torch.ones(len(row), dtype=torch.long) for row in rows]
    return pad_sequence(rows, True), pad_sequence(real, True)


def same_weights(first, second):
    first, second = first.state_dict(), second.state_dict()
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)


def json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def zero_half(path):
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))
