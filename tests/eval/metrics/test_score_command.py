import json
import subprocess
import sys

import pytest

from step_eval.cli import main

GOLD = b"a cat sat down\nb\nc\n"


@pytest.fixture
def run(tmp_path, capsys):
    def run(gold, predictions, metric="text", flags=("--json",)):
        (tmp_path / "gold.txt").write_bytes(gold)
        (tmp_path / "pred.txt").write_bytes(predictions)
        files = ["--gold", str(tmp_path / "gold.txt"), "--pred", str(tmp_path / "pred.txt")]
        status = main(["score", metric, *files, *flags])
        output = capsys.readouterr()
        assert bool(status) == bool(output.err) != bool(output.out)
        return output.err or output.out

    return run


@pytest.mark.parametrize(
    "saved",
    [b"\xef\xbb\xbf" + GOLD, GOLD.replace(b"\n", b"\r\n"), GOLD[:-1], b"\n \n" + GOLD + b"\n\n"],
)
def test_files_as_users_save_them_score_like_clean_ones(run, saved):
    clean = run(GOLD, GOLD)
    assert json.loads(clean)["accuracy"] == 100
    assert run(saved, GOLD) == run(GOLD, saved) == run(saved, saved) == clean


@pytest.mark.parametrize(
    ("gold", "predictions", "right"),
    [
        (GOLD, b"\nb\nc\n", 2),
        (GOLD, b"a cat sat down\n\nc\n", 2),
        (GOLD, b"a cat sat down\nb\n\n", 2),
        (GOLD, b"a cat sat down\nb\n\n\n\n", 2),
        (GOLD, b"\nb\n\n", 1),
        (GOLD, b"\n\n\n", 0),
        (b"\n" + GOLD + b"\n", b"\n\nb\nc\n\n", 2),
    ],
)
def test_an_empty_prediction_is_a_wrong_answer(run, gold, predictions, right):
    assert json.loads(run(gold, predictions))["accuracy"] == pytest.approx(100 * right / 3)


@pytest.mark.parametrize(
    ("metric", "gold", "predictions", "message"),
    [
        ("text", GOLD, b"a\nb\n", "pred.txt has 2."),
        ("text", GOLD, GOLD + b"d\n", "gold.txt has 3 answers"),
        ("text", GOLD, b"", "pred.txt has 0."),
        ("text", GOLD, b"\nb\nc\n\n", "blank ones at both ends"),
        ("text", b"\n", b"\n", "holds no answers"),
        ("text", b"a\n\nc\n", GOLD, "line 2: the gold answer is empty"),
        ("text", GOLD, b"a\n\xe9\nc\n", "pred.txt, line 2"),
        ("text", b"out\nout\n", b"in\tout\nin\tout\n", "pred.txt has columns"),
        ("text", b"a " * 1001, b"a", "over 1,000 words"),
        ("slog", b"\nsee ( agent = a\n", b"a\n", "line 2: this is no slog answer"),
        ("atis", b"answer city_name\n", b"a\n", "line 1: this is no atis answer"),
        ("chunking", b"( NP a\n", b"a\n", "line 1: this is no chunking answer"),
        ("chunking", b"a DT B-NP\ncat NN I-NP\n", b"a\nb\n", "line 1: this is no chunking answer"),
    ],
)
def test_a_mistake_gets_one_message(run, metric, gold, predictions, message):
    assert message in run(gold, predictions, metric)


def test_the_table_has_strict_beside_lenient(run):
    output = run(b"( NP a ) ( VP b )\n", b"( NP a ) ( VP B )\n", "chunking", flags=())
    assert ["f1", "50.00", "100.00"] in [line.split() for line in output.splitlines()]


def test_scoring_reads_standard_input_and_loads_no_torch(tmp_path):
    (tmp_path / "gold.txt").write_bytes(GOLD)
    script = (
        "import sys; from step_eval.cli import main;"
        "main(['score', 'text', '--gold', 'gold.txt', '--pred', '-', '--json']);"
        "assert not {'torch', 'transformers', 'matplotlib'} & set(sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, input=GOLD)
    assert json.loads(output)["bleu"] == pytest.approx(100)


def test_gold_can_be_repeated(run, tmp_path):
    (tmp_path / "more.txt").write_bytes(b"x\ny\nz\n")
    printed = json.loads(run(GOLD, b"x\nb\nw\n", flags=("--json", f"--gold={tmp_path}/more.txt")))
    assert printed["accuracy"] == pytest.approx(200 / 3)
    assert printed["signatures"]["bleu"].startswith("nrefs:2|")
