"""Documents, by processor time on one core: what splitting costs, and what it changes.

The models are step-small-2, tuned on a dev task's first 100 pairs. pytest's cache keeps them.
"""

import random

import pytest
from msgspec.structs import replace

from benchmarks.trainer.test_finetuning_speed import one_thread, seconds  # noqa: F401
from step_datagen import read_pairs, same_text
from step_trainer import finetune, load
from step_trainer.decoding.documents import describe_sources
from step_trainer.decoding.searches import Hypothesis

pytestmark = pytest.mark.usefixtures("one_thread")

MEGABYTE = 1 << 20
SHAPES = {
    "one paragraph": " ".join,
    "a list": lambda sentences: "\n".join(f"- {sentence}" for sentence in sentences),
    "wrapped lines": lambda sentences: "\n".join(lines_of(" ".join(sentences).split(), 12)),
    "no stops": lambda sentences: " ".join(sentences).replace(".", "").lower(),
    "abbreviations": lambda sentences: "See Fig. A. B. etc. " * 7 * len(sentences),
}


def lines_of(words, count):
    return (" ".join(words[start : start + count]) for start in range(0, len(words), count))


@pytest.fixture(scope="module")
def pairs(shared):
    return lambda task, part: read_pairs(shared / "data/tasks" / task / f"{part}.tsv")


@pytest.fixture(scope="module")
def tuned(pairs, pytestconfig):
    def model(task):
        folder = pytestconfig.cache.mkdir("documents") / task
        if not (folder / "step.json").exists():
            finetune("step-small-2", pairs(task, "train")[:100], out=folder)
        return load(folder, "cpu", bare=True)

    return model


def copying(inputs, _):
    return [[Hypothesis(example.source_ids, 0.0)] for example in inputs]


def punctuated(pairs):
    return [source for source, _ in pairs if source[-1] in ".!?"]


def seconds_a_megabyte(model, shape, sentences, sizes):
    drawn = random.Random(0).choices(sentences, k=14_000)
    text = SHAPES[shape](drawn)
    assert len(text) >= max(sizes)
    model.answer([text[:5000]])  # Loads the parser, and repacks the weights.
    rates = [seconds(model.answer, [text[:size]]) * MEGABYTE / size for size in sizes]
    for rate, size in zip(rates, sizes, strict=True):
        print(f"\n{shape}, {size >> 10} KB: {rate:.1f} s a megabyte", end="")
    return rates


@pytest.mark.parametrize("shape", SHAPES)
def test_all_but_decoding_takes_linear_time(pairs, shape):
    model, sentences = load("step-small-2", "cpu"), punctuated(pairs("negate", "train"))
    model.card = replace(model.card, finetuned=True, sources=describe_sources(sentences))
    model.decode = copying
    small, large = seconds_a_megabyte(model, shape, sentences, [MEGABYTE // 16, MEGABYTE])
    assert large <= 1.5 * small


def test_a_document_takes_linear_time(tuned, pairs):
    sentences, sizes = punctuated(pairs("negate", "test")), [MEGABYTE // 32, MEGABYTE]
    small, large = seconds_a_megabyte(tuned("negate"), "one paragraph", sentences, sizes)
    assert large <= 1.25 * small


@pytest.mark.parametrize("task", ["negate", "clauses"])
def test_a_document_gives_its_sentences_outputs(tuned, pairs, task):
    model, sentences = tuned(task), punctuated(pairs(task, "test"))
    outputs = dict(zip(sentences, model.predict(sentences), strict=True))
    generator = random.Random(0)
    documents = [generator.sample(sentences, 5) for _ in range(100)]
    found = model.predict([" ".join(document) for document in documents])
    expected = [" ".join(map(outputs.get, document)) for document in documents]
    equal = sum(map(str.__eq__, found, expected))
    print(f"\n{task}: {equal} of 100 documents")
    assert equal >= 90


@pytest.mark.parametrize("task", ["negate", "clauses"])
def test_single_sentences_are_as_fast_and_as_right_as_unsplit(tuned, pairs, task):
    model, test = tuned(task), pairs(task, "test")
    sources = [source for source, _ in test]
    model.answer(["We met Anna. Lee came too."] * 32)  # Loads the parser, and repacks the weights.
    whole = model.answer(sources, by_sentence=False)
    split = []
    total = seconds(lambda: split.extend(model.answer(sources)))
    # Decoding is the same on both sides, and its noise would hide all the rest.
    model.decode = copying
    around_decoding = seconds(model.answer, sources)

    right = [
        sum(same_text(target, a.output) for a, (_, target) in zip(side, test, strict=True))
        for side in (split, whole)
    ]
    several = sum(len(answer.sentences) > 1 for answer in split)
    print(
        f"\n{task}: all but decoding takes {around_decoding / total:.1%} of the time; "
        f"{right[0]} right, and {right[1]} unsplit; {several} sources were split"
    )
    assert around_decoding <= 0.05 * total
    for ours, unsplit in zip(split, whole, strict=True):
        assert len(ours.sentences) > 1 or ours.output == unsplit.output
    assert several <= 0.02 * len(test)
