"""The tasks on which settings are chosen. None of their test pairs is a benchmark's."""

import random

from sacrebleu import sentence_chrf

from step_datagen import read_pairs, same_text
from step_eval.tasks.catalog import TASKS
from step_eval.tasks.data_sets import DataFiles

NAMES = (
    *("to-future", "pp-to-back", "drop-pp", "negate", "clauses"),
    *("answer-to-sentence", "entities", "pizza", "chunking", "split"),
)
SCORED_BY_CHRF = {"split"}
CHUNKING_PAIRS = 300


def read_task(data, task):
    """The training pairs and the test pairs."""
    if task != "chunking":
        return [read_pairs(data / "tasks" / task / f"{part}.tsv") for part in ("train", "test")]
    # Two cuts of the benchmark's training part.
    examples = TASKS["chunking"].load(DataFiles(str(data))).train
    pairs = list({example.source: example.target for example in examples}.items())
    random.Random(0).shuffle(pairs)
    return pairs[:CHUNKING_PAIRS], pairs[CHUNKING_PAIRS : 2 * CHUNKING_PAIRS]


def in_drawn_order(pairs, draw):
    """A draw of n pairs is the first n of these."""
    return random.Random(draw).sample(pairs, len(pairs))


def score(task, model, test):
    """In whole percent, for each test pair."""
    sources, golds = zip(*test, strict=True)
    outputs = model.predict(sources, max_tokens=model.card.longest_target + 40)
    pairs = zip(outputs, golds, strict=True)
    if task in SCORED_BY_CHRF:
        return [round(sentence_chrf(output, [gold]).score) for output, gold in pairs]
    return [100 * same_text(gold, output) for output, gold in pairs]
