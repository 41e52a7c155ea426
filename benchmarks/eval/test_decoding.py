"""Decoding a test set, against transformers' `generate` on unsorted batches of 32."""

import time

import torch

from step_eval.tasks.catalog import TASKS
from step_eval.tasks.data_sets import DataFiles
from step_eval.tasks.splits import draw_from
from step_trainer import FinetuneSettings, finetune

BATCH = 32
SENTENCES = 256


def generate(model, sources, max_tokens):
    outputs = []
    for start in range(0, len(sources), BATCH):
        ids = [torch.tensor(model.codec.encode(text)) for text in sources[start : start + BATCH]]
        padded = torch.nn.utils.rnn.pad_sequence(ids, batch_first=True).to(model.device)
        rows = model.t5.generate(padded, attention_mask=padded != 0, max_new_tokens=max_tokens)
        outputs += [model.codec.decode([n for n in row if n]) for row in rows.tolist()]
    return outputs


def test_decoding_beats_generate(benchmark, shared):
    task = TASKS["passivization"]
    splits, limit = task.load(DataFiles(shared / "data")), task.protocol.max_tokens
    draw = draw_from(splits, task.protocol, seed=0)
    # Tuned briefly, so that the outputs have the task's lengths and end by themselves.
    pairs = [splits.train[at][:2] for at in draw.train]
    model = finetune("google-t5/t5-small", pairs, FinetuneSettings(epochs=4, learning_rate=1e-3))
    sources = [splits.test_pool[at].source for at in draw.test[:SENTENCES]]

    seconds, theirs = [], []

    def yardstick_round():  # as the set-up of ours, so that the two take turns
        start = time.perf_counter()
        theirs[:] = generate(model, sources, limit)
        seconds.append(time.perf_counter() - start)

    ours = benchmark.pedantic(
        lambda: model.predict(sources, max_tokens=limit), setup=yardstick_round, rounds=2
    )

    assert ours == theirs
    yardstick = min(seconds)
    speed_up = benchmark.extra_info["speed_up"] = yardstick / benchmark.stats["min"]
    lengths = [len(model.codec.encode(output)) for output in ours]
    print(
        f"\ngenerate {yardstick:.1f} s, ours {benchmark.stats['min']:.1f} s, "
        f"{speed_up:.2f} times as fast; outputs of {sum(lengths) / len(ours):.0f} tokens "
        f"on average and {max(lengths)} at most"
    )
    assert speed_up >= 1.5
