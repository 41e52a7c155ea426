"""A user's own splits and metric, a learning curve, and the report on them."""

import json
import sys

import datasets
import pytest
import sacrebleu

from step_datagen import StepError
from step_eval import (
    GridOptions,
    ProtocolChanges,
    find_runs,
    own_task,
    run_grid,
    score,
    write_report,
)
from step_eval.cli import main
from step_trainer import export, load

TRAIN = [(f"{n} cats", f"cats {n}") for n in range(6)]
TEST = [("7 dogs", "dogs 7"), ("8 hens", "hens 8")]
METRIC = """
def letters(golds, predictions):
    return {"surplus": sum(map(len, predictions)) / sum(map(len, golds)), "accuracy": 0.5}
letters.lower_is_better = True
"""
QUICK = ProtocolChanges(draws=1, epochs=1, max_tokens=4)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, pairs in {"train": TRAIN, "test": TEST, "dev": TEST[:1]}.items():
        (tmp_path / f"{name}.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in pairs))
    (tmp_path / "my_metric.py").write_text(METRIC)
    yield "--train train.tsv --test test.tsv --max-tokens 4 --out out"
    sys.modules.pop("my_metric", None)


def test_own_files_and_metric_give_a_report_that_imports_nothing(files, tiny_t5, tmp_path, capsys):
    flags = "--dev dev.tsv --name swap --metric my_metric:letters --draws 2 --epochs 3"
    models = f"--model a={tiny_t5} --keep-models --learning-rate 0.1"
    assert main(f"run {files} {flags} {models}".split()) == 0
    assert "swap, by surplus: a scores" in capsys.readouterr().out
    folder, record = next(find_runs("out"))
    assert (record.sources, len(record.positions.train)) == (["7 dogs", "8 hens"], 6)
    (epoch,) = record.epochs
    assert epoch.scores["surplus"] == sum(map(len, epoch.predictions)) / 12
    assert (epoch.scores["letters.accuracy"], epoch.scores["accuracy"]) == (0.5, 0)
    assert len(set(record.dev_accuracies)) > 1
    assert record.dev_accuracies[epoch.number - 1] == min(record.dev_accuracies)
    assert load(folder / "model").card.epoch == epoch.number
    export(folder / "model", "shipped")
    assert "surplus on 2 test examples of swap" in (tmp_path / "shipped/README.md").read_text()

    del sys.modules["my_metric"]
    (tmp_path / "my_metric.py").write_text("raise SystemExit('imported')")
    page = write_report("out", "report.html")[0].read_text()
    assert "surplus ↓" in page and "†" not in page and "my_metric" not in sys.modules


def test_lists_dicts_and_tables_are_the_same_task_as_files(files, tiny_t5):
    rows = [{"input": source, "output": target} for source, target in TRAIN]
    tasks = [
        own_task(train, TEST)
        for train in ("train.tsv", TRAIN, rows, datasets.Dataset.from_list(rows))
    ]
    assert len({task.load(None).fingerprint for task in tasks}) == 1
    task = own_task(rows, TEST, metric=lambda golds, predictions: len(golds))
    ((_, record),) = run_grid(task, tiny_t5, "out", QUICK)
    assert record.score(record.headline) == 2
    with pytest.raises(StepError, match="metric-code was"):
        run_grid(own_task(rows, TEST, metric=lambda golds, predictions: 7), tiny_t5, "out", QUICK)
    by_label = own_task(
        rows, TEST * 4 + TRAIN, metric=lambda golds, _: {"all": 1} | dict.fromkeys(golds, 0)
    )
    assert run_grid(by_label, tiny_t5, "labels", QUICK)[0][1].score("cats 5") == 0
    with pytest.raises(StepError, match="top of a module"):
        run_grid(task, tiny_t5, "two", ProtocolChanges(), GridOptions(device=("cpu", "cpu")))
    with pytest.raises(StepError, match="row 1: 'train' is no pair"):
        own_task(datasets.DatasetDict(train=datasets.Dataset.from_list(rows)), TEST)


def test_several_shots_give_a_learning_curve(files, tiny_t5):
    flags = f"--metric chrf --draws 1 --epochs 1 --model {tiny_t5} --shots 5 2"
    assert main(f"run {files} {flags}".split()) == 0
    few, more = (set(record.positions.train) for _, record in find_runs("out"))
    assert (len(few), len(more)) == (2, 5) and few < more
    paths = write_report("out", "report.html")
    curve = json.loads(paths[3].read_text())["tables"][0]
    assert curve["columns"] == ["Model", "2", "5"] and "chrF" in curve["title"]
    assert paths[0].read_text().count("<img") == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--metric my_metric:missing", "cannot import the metric my_metric:missing"),
        ("--metric builtins:zip", "must return a finite number"),
        ("--metric builtins:len", "raised TypeError"),
        ("--name chunking", "a benchmark's"),
        ("--shots 2 7", "too few to train on 7"),
        ("--shots some", "give numbers"),
    ],
)
def test_a_mistake_is_reported_before_any_training(
    files, tiny_t5, tmp_path, capsys, flags, message
):
    assert main(f"run {files} --model {tiny_t5} {flags}".split()) == 1
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_more_pairs_get_fewer_epochs():
    from step_eval.tasks.own import with_epochs_for

    task = own_task(TRAIN, TEST)
    assert [with_epochs_for(task, n).protocol.epochs for n in (6, 100, 400, 10**5)] == [
        80,
        80,
        20,
        10,
    ]


def test_chrf_is_sacrebleus():
    golds, predictions = ["the cat was seen", "a dog"], ["the cats were seen", "dog"]
    scores = score("chrf", golds, predictions)
    assert scores.values["chrf"] == sacrebleu.corpus_chrf(predictions, [golds]).score
    assert scores.headline == "chrf" and "nc:6" in scores.signatures["chrf"]
