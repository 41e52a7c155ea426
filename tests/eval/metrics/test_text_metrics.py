import json
import random
import subprocess
import sys

import pytest
from sacrebleu import BLEU, CHRF, TER

from step_datagen import StepError
from step_eval.metrics import score


def test_exact_match_ignores_the_amount_of_space_and_nothing_else():
    predictions = [" a  cat\t. ", "a cat.", "A cat .", ""]
    assert score("text", ["a cat ."] * 4, predictions).correct == [True, False, False, False]


@pytest.mark.parametrize("lost", ["1/4", "1<unk>/4"])
def test_only_the_lenient_score_forgives_characters_that_t5_lacks(lost):
    scores = score("text", ["it rose 1\\/4 of a point"], [f"it rose {lost} of a point"]).values
    assert (scores["accuracy"], scores["lenient_accuracy"]) == (0, 100)
    assert scores["ter"] == pytest.approx(100 / 6)
    assert (scores["lenient_ter"], scores["lenient_bleu"]) == (0, pytest.approx(100))


def test_bleu_and_ter_agree_with_the_sacrebleu_command(tmp_path):
    rng = random.Random(0)
    vocabulary = ["the", "The", "cat", "dog's", "saw", "was", "seen", "by", "3.5", "(a)", "é", "."]
    golds = [rng.choices(vocabulary, k=rng.randint(1, 14)) for _ in range(120)]
    predictions = []
    for words in golds:
        cut = rng.randrange(len(words))
        moved = words[cut:] + words[:cut] if rng.random() < 0.4 else words
        kept = [word for word in moved if rng.random() < 0.9]
        predictions.append(" ".join(kept + rng.choices(vocabulary, k=rng.randint(0, 1))))
    golds = [" ".join(words) for words in golds]
    predictions[7] = ""
    (tmp_path / "gold").write_text("\n".join(golds) + "\n", encoding="utf-8")
    (tmp_path / "pred").write_text("\n".join(predictions) + "\n", encoding="utf-8")
    command = [sys.executable, "-m", "sacrebleu", "gold", "-i", "pred", "-m", "bleu", "ter"]
    output = subprocess.check_output([*command, "-w", "8", "-f", "json"], cwd=tmp_path)

    ours = score("text", golds, predictions)
    for name, theirs in zip(["bleu", "ter"], json.loads(output), strict=True):
        assert 10 < theirs["score"] < 90
        assert ours.values[name] == pytest.approx(theirs["score"], abs=1e-7)
        assert ours.signatures[name] == theirs["signature"]


def test_lists_of_different_lengths_are_refused():
    with pytest.raises(StepError, match="2 gold answers and 1 predictions"):
        score("text", ["a", "b"], ["a"])


def test_line_breaks_and_indentation_count():
    gold = "while n:\n    n -= 1\ndone()"
    predictions = [gold + "\n", "while n:\n    n -= 1\n    done()", " ".join(gold.split())]
    for metric in "text", "exact-match", lambda golds, predictions: 0:
        scores = score(metric, [gold] * 3, predictions)
        assert scores.correct == scores.lenient_correct == [True, False, False]


@pytest.mark.parametrize("last", ["they sailed off at dawn", None])
def test_several_references_score_as_in_sacrebleu(last):
    first = ["the mayor opened the new bridge", "we left the port at first light"]
    second = ["the new bridge was opened by the mayor", last]
    predictions = ["the new bridge was opened by the mayor", "we left the port at dawn"]
    golds = [[*filter(None, both)] for both in zip(first, second, strict=True)]
    for name, theirs in {"bleu": BLEU(), "ter": TER(), "chrf": CHRF()}.items():
        ours = score(name.replace("ter", "text"), golds, predictions)
        assert ours.values[name] == theirs.corpus_score(predictions, [first, second]).score
        assert ours.signatures[name] == str(theirs.get_signature())
        assert ours.correct == [True, False]
    chunked = score("chunking", [["( NP a b )", "( NP a ) ( NP b )"]], ["( NP a ) b"])
    assert (chunked.values["precision"], chunked.values["recall"]) == (100, 50)


@pytest.mark.parametrize(
    ("gold", "prediction", "tokenizer"),
    [
        ("我们明天坐火车去 Berlin 看朋友。", "我们今天坐火车去 Berlin 看朋友。", "zh"),
        (
            "あしたは電車でともだちに会いに行きます。",
            "きょうは電車でともだちに会いに行きます。",
            "char",
        ),
        ("พรุ่งนี้เราจะนั่งรถไฟไปหาเพื่อน", "วันนี้เราจะนั่งรถไฟไปหาเพื่อน", "char"),
        (
            "We take the train to 北京 to see friends.",
            "We take a train to 北京 to see friends.",
            "13a",
        ),
    ],
)
def test_the_script_chooses_the_tokenizer(gold, prediction, tokenizer):
    assert score("bleu", [gold], [gold]).values["bleu"] == pytest.approx(100)
    ours, theirs = score("text", [gold], [prediction]), BLEU(tokenize=tokenizer)
    assert 30 < ours.values["bleu"] == theirs.corpus_score([prediction], [[gold]]).score < 99
    assert f"tok:{tokenizer}|" in ours.signatures["bleu"]
    assert 0 < ours.values["ter"] < 25
