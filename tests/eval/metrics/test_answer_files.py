import json
import logging

import pyarrow.parquet
import pytest

from step_datagen import StepError, escape_line_breaks
from step_eval import score
from step_eval.metrics.answer_files import read_answers

ANSWERS = ["the owl sat on the old barn", "it flew off at dusk", "no one saw it again"]


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("inside", ["\r", "\x0c", "\x85", "\u2028"])
def test_only_a_line_end_ends_an_answer(tmp_path, end, inside):
    text = end.join(ANSWERS)
    (tmp_path / "gold").write_bytes(text.replace("owl sat", f"owl{inside}sat").encode())
    (tmp_path / "pred").write_bytes(text.replace("one saw", f"one{inside}saw").encode())
    scores = score("text", *read_answers("text", [str(tmp_path / "gold")], str(tmp_path / "pred")))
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
    golds, predictions = read_answers("text", [str(tmp_path / "gold")], str(tmp_path / "pred"))
    assert golds == [predictions] == [["caf\xe9"]]


ROWS = [("big", "large"), ("big", "huge"), ("small, very", "tiny")]
PAIRS = {
    "gold.tsv": "source\ttarget\n" + "".join(f"{a}\t{b}\n" for a, b in ROWS),
    "gold.txt": "".join(f"{a}\t{b}\n" for a, b in ROWS),
    "gold.csv": "input,output\n" + "".join(f'"{a}",{b}\n' for a, b in ROWS),
    "gold.jsonl": "".join(json.dumps({"source": a, "target": b}) + "\n" for a, b in ROWS),
}


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(golds, predictions, name="pred.txt"):
        for file, text in (golds | {name: predictions}).items():
            if text is not None:
                (tmp_path / file).write_text(text)
        return read_answers("text", list(golds), name)

    return read


@pytest.mark.parametrize("predictions", ["huge\nwee\n", "huge\nhuge\nwee\n", "huge\nwee\n\n\n"])
@pytest.mark.parametrize("name", PAIRS)
def test_pairs_take_a_prediction_for_each_source_or_for_each_row(read, name, predictions):
    assert read({name: PAIRS[name]}, predictions) == (
        [["large", "huge"], ["tiny"]],
        ["huge", "wee"],
    )


def test_gold_may_be_parquet(read):
    rows = [{"source": "big", "target": ["large", "huge"]}, {"source": "wee", "target": ["tiny"]}]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), "gold.parquet")
    assert read({"gold.parquet": None}, "a\nb\n") == ([["large", "huge"], ["tiny"]], ["a", "b"])


def test_each_gold_file_adds_references(read):
    golds = {"a.txt": "one\ntwo\nthree\n", "b.txt": "\nuno\n\ntres\n\n", "c.txt": "\ndeux\ntrois"}
    references = [["one", "uno"], ["two", "deux"], ["three", "tres", "trois"]]
    assert read(golds, "1\n2\n3\n")[0] == references
    mixed = {"more.txt": "vast\nwee\n", "gold.tsv": PAIRS["gold.tsv"]}
    assert read(mixed, "a\nb\n")[0] == [["vast", "large", "huge"], ["wee", "tiny"]]


def test_answers_of_several_lines_are_read_as_predict_prints_them(read):
    code = "if a:\n\tb()"
    gold = {"gold.jsonl": "".join(json.dumps([s, code]) + "\n" for s in ("one", "two"))}
    golds, predictions = read(gold, f"{escape_line_breaks(code)}\nif a: b()\n")
    assert score("exact-match", golds, predictions).correct == [True, False]


def as_predict_prints(*rows):
    records = ({"source": source, "output": output, "probability": 0.5} for source, output in rows)
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize("name", ["pred.jsonl", "pred.json", "pred.txt"])
@pytest.mark.parametrize("gold", [{"g.tsv": PAIRS["gold.tsv"]}, {"g.txt": "huge\ntiny\n"}])
@pytest.mark.parametrize("output", ["", "a\nb", "a\\nb", "a\tb"])
def test_the_json_of_predict_gives_its_outputs(read, name, gold, output):
    printed = as_predict_prints(("big", "cafe\u0301"), ("small, very", output))
    assert read(gold, f"\ufeff\n{printed}\n", name)[1] == ["caf\xe9", output]


@pytest.mark.parametrize("printed", ["b\n\nd\n", as_predict_prints("ab", ("", ""), "cd")])
def test_the_blank_answer_to_a_tables_empty_row_is_no_prediction(read, printed):
    assert read({"g.csv": "source,target\na,b\n,\nc,d\n"}, printed) == ([["b"], ["d"]], ["b", "d"])


def test_records_in_another_order_meet_their_own_sources(read):
    printed = as_predict_prints(("small, very", "wee"), ("big", "huge"))
    assert read({"g.tsv": PAIRS["gold.tsv"]}, printed)[1] == ["huge", "wee"]


def test_an_answer_that_is_json_with_an_output_stays_whole(read):
    answer = '{"output": "on"}'
    assert read({"g.txt": answer}, answer)[1] == [answer]
    assert read({"g.txt": answer}, as_predict_prints(("turn it on", answer)))[1] == [answer]


@pytest.mark.parametrize(
    ("golds", "name", "predictions", "message"),
    [
        (
            {"a.txt": "x\ny\n", "b.txt": "x\n"},
            "p.txt",
            "x\ny\n",
            "a.txt has 2 answers and b.txt has 1",
        ),
        ({"g.tsv": PAIRS["gold.tsv"]}, "p.txt", "x\n", "3 answers for 2 sources and p.txt has 1"),
        ({"g.tsv": PAIRS["gold.tsv"]}, "p.txt", PAIRS["gold.txt"], "p.txt has columns"),
        ({"g.jsonl": PAIRS["gold.jsonl"]}, "p.jsonl", PAIRS["gold.jsonl"], "named as a table"),
        (
            {"g.txt": "x\ny\n"},
            "p",
            as_predict_prints("ab", "cd")[:-9],
            "p, line 2: this is no JSON",
        ),
        ({"g.txt": "x\ny\n"}, "p", as_predict_prints(("a", None), "cd"), "p, line 1: this is no"),
        ({"g.txt": "x\ny\n"}, "p", as_predict_prints("ab"), "g.txt has 2 answers and p has 1"),
        ({"g.jsonl": '{"a": 1}\n'}, "p.txt", "x\n", "end the file's name in .txt"),
    ],
)
def test_files_that_do_not_go_together_are_refused(read, golds, name, predictions, message):
    with pytest.raises(StepError, match=message):
        read(golds, predictions, name)
