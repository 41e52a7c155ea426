"""Prints the rate at which one worker prepares the batches of `pretrain --trees --recipe fast`.

It runs on today's sources and on the release's. The rate is in instances a second of CPU time,
from reading the shards to tensors, and starts with no word's tokens known.
"""

import hashlib
import json
import os
import resource
import sys
import time

from step_datagen import GenerateSettings, Sentences
from step_trainer import RunSettings, load
from step_trainer.accumulation import Gradient

IS_RELEASE = "RELEASE" in os.environ
if IS_RELEASE:
    from step_datagen.batches.curriculum import Curriculum
    from step_datagen.batches.tree_source import TreeSource
else:
    from step_trainer.data.curriculum import Curriculum
    from step_trainer.data.loading import prepared_ahead
    from step_trainer.data.sources import steps_at_once
    from step_trainer.data.tree_source import TreeSource
    from step_trainer.fast_recipe import AuxiliaryLoss

RUN_STEPS, FIRST_STEP = 3600, 2000
# Then a worker tokenizes a new word for every other instance, as in one pass over a large corpus.
SENTENCES, EPOCHS = 15_000, 3


def main(trees, model, batch_size, edit_share):
    model = load(model, "cpu")
    sentences = Sentences(
        trees, GenerateSettings(max_sentences=SENTENCES), "unused", model.tokenizer
    )
    source = TreeSource(sentences, int(batch_size), 0, float(edit_share))
    source.curriculum = curriculum = Curriculum(RUN_STEPS, True)
    gradient = Gradient(model, "fp32", None, RunSettings(preset="24gb"))  # Cut as for a card.
    vocabulary_size = model.backbone().token_embeddings.num_embeddings
    steps = range(FIRST_STEP, FIRST_STEP + EPOCHS * SENTENCES // source.batch_size)

    extra_loss = [] if IS_RELEASE else [AuxiliaryLoss(None, None)]  # Only its labels are needed.

    def prepare(step):
        sampled_tokens = curriculum.sampled_tokens(step, vocabulary_size)
        return gradient.prepare(source.batch(step), sampled_tokens, *extra_loss)

    if IS_RELEASE:
        start = time.process_time()
        for step in steps:
            prepare(step)
        seconds = time.process_time() - start
    else:
        start = children_seconds()
        with prepared_ahead(prepare, steps, 1, steps_at_once(source.batch_size)) as batches:
            for _ in batches:
                pass
        seconds = children_seconds() - start
    rate = len(steps) * source.batch_size / seconds
    print(json.dumps({"rate": rate, "digest": digest(source.batch(FIRST_STEP))}))


def children_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def digest(examples):
    ids = [[list(part) for part in example[:3]] for example in examples]
    return hashlib.sha256(json.dumps(ids).encode()).hexdigest()


if __name__ == "__main__":
    main(*sys.argv[1:])
