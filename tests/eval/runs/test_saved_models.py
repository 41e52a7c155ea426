"""`run` without `--train`: saved models are tested as they are."""

import html
import json
from pathlib import Path

import pytest

import step_trainer
from step_eval import export_results, find_runs, write_report
from step_eval.cli import main
from step_eval.runs.records import StoredMark
from step_trainer.cli import main as trainer_main

ROWS = [
    ("the cat is here .", "yes"),
    ("the owl is here .", "no"),
    ("the hen is here .", "no"),
    ("the \x1bc <b>dog</b> is here .", "no"),
    ("the fox is here .", "maybe"),
]


@pytest.fixture(scope="module")
def saved(tiny_t5, tmp_path_factory):
    """Two models: `old` answers every sentence with yes, and `new` with no."""
    folder = tmp_path_factory.mktemp("saved")
    settings = step_trainer.FinetuneSettings(
        recipe="paper", epochs=60, learning_rate=0.03, dropout=0
    )
    for name, target in ("old", "yes"), ("new", "no"):
        pairs = [(source, target) for source, _ in ROWS] * 2  # Marks need ten pairs.
        step_trainer.finetune(tiny_t5, pairs, settings, out=folder / name)
    return folder


@pytest.fixture
def run(saved, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("test.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))

    def run(*models, flags="", status=0):
        named = [f"--model={saved / model}" for model in models]
        assert main(["run", "--test=test.jsonl", "--out=out", *named, *flags.split()]) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return run


def summary(folder, **options):
    return json.loads(write_report(folder, "report.html", **options)[3].read_text())["summary"][0]


def test_it_shows_what_the_new_model_mends_and_breaks(run):
    printed = run("old", "new")
    assert "new is best with 60.0" in printed and "Over 5 test examples the difference" in printed
    assert "Against old, new mends 3 and breaks 1 of 5 examples." in printed
    assert "new breaks 1:\n  source  the cat is here .\n  old     yes\n  new     no\n" in printed
    assert "\x1b" not in printed and "draw" not in printed and "recipe" not in printed
    assert not list(Path("out").rglob("*.safetensors"))

    assert summary("out") in printed
    page = Path("report.html").read_text()
    assert "new mends 3 of old" in page and "new breaks 1 of old" in page and "<b>" not in page
    assert "<dt>Gold</dt><dd><ins>yes</ins></dd>\n<dt>old ✓" in page
    assert "Minus old" in page and "most confident first" in page and "<del>no</del>" in page
    assert "Against new, old mends 1 and breaks 3" in summary("out", baseline="new")
    export_results("out", "copy")
    assert summary("copy") == summary("out")


def test_the_first_model_that_a_command_compares_is_the_baseline(run):
    assert "no other model" in run("old")
    assert "Against old, new mends 3" in run("new")
    assert "Against new, old mends 1" in run("new", "old")
    assert "Against new, old mends 1" in summary("out")


def test_the_outputs_and_scores_are_those_of_predict_and_score(run, saved, capsys):
    document = ["the cat is here . the cafe\u0301 is here .\n\nthe owl is here .", "no no\n\nno"]
    Path("test.jsonl").write_text("".join(json.dumps(row) + "\n" for row in [*ROWS, document]))
    run("new")
    [(_, record)] = find_runs("out")
    assert trainer_main(["predict", f"--model={saved / 'new'}", "test.jsonl", "--json"]) == 0
    Path("pred.jsonl").write_text(printed := capsys.readouterr().out)
    predicted = list(map(json.loads, printed.splitlines()))
    [epoch] = record.epochs
    assert epoch.predictions == [line["output"] for line in predicted]
    assert epoch.probabilities == pytest.approx([p["probability"] for p in predicted], rel=1e-2)
    assert epoch.correct == "011101"
    assert main(["score", "text", "--gold=test.jsonl", "--pred=pred.jsonl", "--json"]) == 0
    assert json.loads(capsys.readouterr().out).items() >= epoch.scores.items()


def test_test_sources_that_a_model_was_tuned_on_are_counted(run, monkeypatch, tmp_path):
    rows = [*ROWS[:2], ("an unseen sentence about something else .", "no")]
    Path("test.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    printed = run("old")
    assert "| old ‡" in printed and "not known" not in printed
    assert (
        "may score worse: 2 of 3 test sources, or near-copies of them, were trained on" in printed
    )
    monkeypatch.setenv("STEP_CACHE", str(tmp_path / "another machine"))
    assert "with new: 3 test examples; it is not known whether they were trained on" in run("new")


def test_a_record_has_the_marks_of_predict(run, saved):
    rows = [ROWS[1], ("the eagles are here .", "12")]
    Path("test.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    run("new")
    [(_, record)] = find_runs("out")
    mark = step_trainer.load(saved / "new").answer([rows[1][0]])[0].marks[0]
    assert list(record.epochs[0].marks) == [1]
    assert record.epochs[0].marks[1][0] == StoredMark(mark.kind, mark.reason)
    assert mark.reason in html.unescape(write_report("out", "report.html")[0].read_text())


def test_an_output_that_is_cut_has_no_probability_and_the_record_says_so(run):
    assert "5 of 5 outputs were cut at the length limit" in run("new", flags="--max-tokens 1")
    [(_, record)] = find_runs("out")
    assert (record.epochs[0].cut, record.epochs[0].probabilities) == ([0, 1, 2, 3, 4], [0] * 5)
    page = write_report("out", "report.html")[0].read_text()
    assert page.count('class="doubt">cut at the length limit') == 2


@pytest.mark.parametrize(
    ("models", "flags", "message"),
    [
        ([], "", "give only --test FILE and --model DIR"),
        (["old"], "chunking", "give only --test FILE and --model DIR"),
        (["old"], "--dev test.jsonl", "no --dev"),
        (["old"], "--epochs 2", "--epochs needs --train"),
        (["old"], "--shots 2 3", "--shots needs --train"),
        (["old"], "--folds 2", "--folds needs --train"),
        (["old"], "--keep-models", "--keep-models needs --train"),
    ],
)
def test_flags_of_training_are_refused(run, models, flags, message):
    assert message in run(*models, flags=flags, status=1)
    assert not Path("out").exists()
