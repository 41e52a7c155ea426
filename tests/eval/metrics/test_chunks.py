import random
from itertools import combinations

import pytest
from seqeval.metrics import f1_score, precision_score, recall_score

from step_eval.metrics import score
from step_eval.metrics.chunks import bracket, read_chunks

TAGS = ["O", "B-NP", "I-NP", "I-NP", "B-VP", "I-VP", "B-PP"]
GOLD = "( NP the cat ) ( VP saw ) ( NP the cat ) ."


def test_tags_become_brackets():
    words = ["The", "action", "came", "as", "no", "."]
    tags = ["B-NP", "I-NP", "B-VP", "B-VP", "I-NP", "O"]
    assert bracket(words, tags) == "( NP The action ) ( VP came ) ( VP as ) ( NP no ) ."


@pytest.mark.parametrize("noise", [0.05, 0.3, 1.0])
def test_agrees_with_seqeval_on_perturbed_tags(noise):
    rng = random.Random(noise)
    gold = [rng.choices(TAGS, k=rng.randint(1, 20)) for _ in range(200)]
    predicted = [[rng.choice(TAGS) if rng.random() < noise else t for t in tags] for tags in gold]
    words = [rng.choices(["a", "b", "NP"], k=len(tags)) for tags in gold]
    ours = score("chunking", [*map(bracket, words, gold)], [*map(bracket, words, predicted)]).values
    for name, theirs in {
        "f1": f1_score,
        "precision": precision_score,
        "recall": recall_score,
    }.items():
        assert ours[name] == pytest.approx(100 * theirs(gold, predicted))


@pytest.mark.parametrize(
    ("prediction", "right", "predicted"),
    [
        ("( NP cat ) ( VP saw ) ( NP the cat ) .", 2, 3),
        ("( NP the big cat ) ( VP saw ) ( NP the cat ) .", 2, 3),
        ("well , ( NP the cat ) ( VP saw ) ( NP the cat )", 3, 3),
        ("( NP the cat ) .", 1, 1),
        ("( NP the cat ) ( NP the cat ) ( VP saw ) ( NP the cat ) .", 3, 4),
        ("( VP saw ) ( NP the cat ) ( NP the cat ) .", 2, 3),
        ("( NP The cat ) ( VP saw ) ( PP the cat ) .", 1, 3),
        ("( NP the cat ( VP saw ) ( NP the cat .", 1, 1),
        (") ( NP ) ( ) ( S ( NP the cat ) saw ) the cat", 1, 1),
        ("", 0, 0),
    ],
)
def test_dropped_inserted_and_moved_words(prediction, right, predicted):
    f1 = score("chunking", [GOLD], [prediction]).values["f1"]
    assert f1 == pytest.approx(200 * right / (3 + predicted))


def test_the_lenient_score_ignores_position_and_case():
    values = score("chunking", ["( NP it ) saw it"], ["it saw ( NP It )"]).values
    assert (values["f1"], values["lenient_f1"]) == (0, 100)


def right_by_trying_every_alignment(gold, predicted):
    spans = {(label, tuple(range(start, end))) for label, start, end in gold.chunks}
    for size in range(len(predicted.words), -1, -1):
        alignments = [
            dict(zip(ours, theirs, strict=True))
            for ours in combinations(range(len(predicted.words)), size)
            for theirs in combinations(range(len(gold.words)), size)
            if [predicted.words[i] for i in ours] == [gold.words[j] for j in theirs]
        ]
        if alignments:
            return max(
                sum(
                    (c.label, tuple(map(a.get, range(c.start, c.end)))) in spans
                    for c in predicted.chunks
                )
                for a in alignments
            )
    raise AssertionError("the empty alignment always exists")


def test_alignment_agrees_with_exhaustive_search():
    rng = random.Random(1)

    def sentence(words):
        size = rng.randint(1, 6)
        return bracket(rng.choices(words, k=size), rng.choices(["B-NP", "I-NP", "O"], k=size))

    for _ in range(500):
        texts = sentence("aab"), sentence("aabc")
        gold, predicted = map(read_chunks, texts)
        recall = score("chunking", [texts[0]], [texts[1]]).values["recall"]
        right = right_by_trying_every_alignment(gold, predicted)
        assert recall * len(gold.chunks) / 100 == pytest.approx(right), texts
