import logging

import pytest

from step_eval import score
from step_eval.metrics.answer_files import read_answers

ANSWERS = ["the owl sat on the old barn", "it flew off at dusk", "no one saw it again"]


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("inside", ["\r", "\x0c", "\x85", "\u2028"])
def test_only_a_line_end_ends_an_answer(tmp_path, end, inside):
    text = end.join(ANSWERS)
    (tmp_path / "gold").write_bytes(text.replace("owl sat", f"owl{inside}sat").encode())
    (tmp_path / "pred").write_bytes(text.replace("one saw", f"one{inside}saw").encode())
    scores = score("text", *read_answers("text", str(tmp_path / "gold"), str(tmp_path / "pred")))
    assert scores.correct == [True] * 3
    assert (scores.values["bleu"], scores.values["ter"]) == (pytest.approx(100), 0)


def test_a_long_answer_is_announced_before_its_ter(caplog):
    answer = " ".join(map(str, range(300)))
    with caplog.at_level(logging.INFO):
        score("text", [answer], [answer])
    assert "TER of an answer of 300 words" in caplog.text


def test_a_decomposed_answer_equals_the_composed_one(tmp_path):
    (tmp_path / "gold").write_bytes("caf\xe9".encode())
    (tmp_path / "pred").write_bytes("cafe\u0301".encode())
    golds, predictions = read_answers("text", str(tmp_path / "gold"), str(tmp_path / "pred"))
    assert golds == predictions == ["caf\xe9"]
