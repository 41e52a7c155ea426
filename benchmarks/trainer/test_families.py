"""Real models of three other families, from trees to an export. On a CPU it takes half an hour."""

import contextlib
import itertools
import os
import random
import statistics
import time

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import Adafactor

from benchmarks.trainer import comparison
from benchmarks.yardsticks.train_baseline import MICRO_BATCH
from step_datagen import GenerateSettings, generate
from step_trainer import (
    FinetuneSettings,
    PretrainSettings,
    RunSettings,
    export,
    finetune,
    load,
    pretrain,
)
from step_trainer.data.sources import example_of
from step_trainer.hardware import has_bf16
from step_trainer.preparing import choose_trained, embedding_unit, start_rule_embeddings
from step_trainer.stock import hooks
from tests.trainer.small_models import json_lines
from tests.trainer.stock_transformers import run_export

SMOLLM = "HuggingFaceTB/SmolLM2-135M"
NOUNS = ["cat", "dog", "bird", "child", "farmer", "horse", "teacher", "fox"]
VERBS = ["chased", "followed", "helped", "watched"]
BATCH = int(os.environ.get("BATCH", 80))


@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "facebook/bart-base", SMOLLM])
def test_from_trees_to_an_export(name, ewt_train, tmp_path):
    generate(ewt_train, tmp_path / "data", GenerateSettings(tokenizer=name, max_words=6), workers=1)
    settings = PretrainSettings(max_steps=20, batch_size=BATCH, eval_instances=32)
    model = pretrain(name, tmp_path / "data", tmp_path / "model", settings)
    before, after = (row["loss"] for row in json_lines(tmp_path / "model/held_out.jsonl"))

    pairs = [
        (f"the {one} {verb} the {other} .", f"the {other} was {verb} by the {one} .")
        for (one, other), verb in itertools.product(itertools.permutations(NOUNS, 2), VERBS)
    ]
    random.Random(0).shuffle(pairs)
    tuned = finetune(model, pairs[:48], FinetuneSettings(recipe="paper", epochs=10))
    sources, targets = zip(*pairs[48:68], strict=True)
    outputs = tuned.predict(sources, max_tokens=20)
    right = sum(map(str.__eq__, outputs, targets))
    print(f"\n{name}: dev loss {before:.2f} to {after:.2f}, {right} of 20 right: {outputs[:2]}")
    export(tuned, tmp_path / "export")
    assert run_export(tmp_path / "export", sources, max_new_tokens=20) == outputs
    assert after < before and right >= 18


def padded_rate(model, batches):
    """The usual way: unsorted, padded micro-batches through transformers' own loss."""
    network = model.network.train()
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = Adafactor(trained, lr=3e-4, scale_parameter=False, relative_step=False)
    for batch in batches:
        start = time.perf_counter()
        for at in range(0, len(batch), MICRO_BATCH):
            inputs, labels = [], []
            for rules, source, target in batch[at : at + MICRO_BATCH]:
                tokens = network.get_input_embeddings()(torch.tensor(source + target))
                inputs.append(torch.cat([model.rule_vectors(torch.tensor(rules)), tokens]))
                labels.append(torch.tensor([-100] * (len(rules) + len(source)) + target))
            network(
                inputs_embeds=pad_sequence(inputs, True),
                attention_mask=pad_sequence([torch.ones_like(row) for row in labels], True),
                labels=pad_sequence(labels, True, -100),
            ).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return len(batch) / (time.perf_counter() - start)


def test_a_decoder_only_model_beside_padded_batches(ewt_train, tmp_path):
    data = generate(ewt_train, tmp_path, GenerateSettings(tokenizer=SMOLLM), workers=1)
    batch = random.Random(0).sample([example_of(i) for i in data.sample("train", 5000)], 80)
    model = load(SMOLLM, "cpu")
    card = type(model.card)(kind="step", relations=data.relations, operations=data.operations)
    start_rule_embeddings(model, card.relations, card.operations, 0, embedding_unit(model, 1), 0)
    model.card = card
    choose_trained(model, "auto")
    baseline = padded_rate(model, [batch[:2], batch])
    rate = comparison.trainer_rate(model, [batch], [batch[:2]], RunSettings(precision="fp32"))
    print(f"\n{rate:.2f} instances/s, padded {baseline:.2f}, {rate / baseline:.2f} times")
    assert rate >= 2 * baseline


def test_attention_in_fp32_beside_bf16_on_a_cpu(ewt_train, tmp_path, monkeypatch):
    if not has_bf16(torch.device("cpu")):
        pytest.skip("this processor has no bf16")
    settings = GenerateSettings(tokenizer=SMOLLM, max_words=10)
    data = generate(ewt_train, tmp_path, settings, workers=1)
    model = load(SMOLLM, "cpu")
    choose_trained(model, "frozen")
    backbone = model.backbone(torch.bfloat16)
    micro = model.collate([example_of(i)._replace(rule_ids=()) for i in data.sample("train", 12)])
    seconds = {hooks.AttentionInFp32: [], contextlib.nullcontext: []}
    for context in [*seconds] * 6:
        monkeypatch.setattr(hooks, "AttentionInFp32", context)
        start = time.process_time()
        backbone.train_on(micro)[0].backward()
        seconds[context].append(time.process_time() - start)
    in_fp32, in_bf16 = map(statistics.median, seconds.values())
    print(f"\n{in_fp32:.2f} s, with attention in bf16 {in_bf16:.2f}, {in_bf16 / in_fp32:.2f} times")
    assert in_fp32 < in_bf16
