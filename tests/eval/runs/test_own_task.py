"""A user's own splits and metric, a learning curve, and the report on them."""

import json
from functools import partial
from pathlib import Path

import datasets
import pytest
import sacrebleu
from msgspec.structs import replace
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

import step_trainer
from step_datagen import StepError
from step_datagen.storage.stored_json import write_json
from step_eval import (
    GridOptions,
    ProtocolChanges,
    export_results,
    find_runs,
    own_task,
    run_grid,
    score,
    write_report,
)
from step_eval.cli import main
from step_eval.runs.records import Epoch, read_record
from step_eval.runs.shipping import shipping_advice
from step_eval.tasks import recipes
from step_eval.tasks.splits import Draw, Duplicates
from step_trainer import export, load

TRAIN = [(f"{n} cats", f"cats {n}") for n in range(6)]
TEST = [("7 dogs", "dogs 7"), ("8 hens", "hens 8")]
METRIC = """
def letters(golds, predictions):
    return {"surplus": sum(map(len, predictions)) / sum(map(len, golds)), "accuracy": 0.5}
letters.lower_is_better = True
"""
QUICK = ProtocolChanges(draws=1, epochs=1, max_tokens=4)
LEARNING = replace(QUICK, recipe="paper", epochs=8, learning_rate=0.1)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, pairs in {"train": TRAIN, "test": TEST, "dev": TEST[:1]}.items():
        (tmp_path / f"{name}.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in pairs))
    (tmp_path / "my_metric.py").write_text(METRIC)
    return "--train train.tsv --test test.tsv --max-tokens 4 --out out"


def test_own_files_and_metric_give_a_report_that_imports_nothing(files, tiny_t5, tmp_path, capsys):
    flags = "--dev dev.tsv --name swap --metric my_metric:letters --draws 2 --epochs 3"
    models = f"--model a={tiny_t5} --keep-models --recipe paper --learning-rate 0.1"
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

    (tmp_path / "my_metric.py").write_text("raise SystemExit('imported')")
    page = write_report("out", "report.html")[0].read_text()
    assert "surplus ↓" in page and "†" not in page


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
    changed = own_task(rows, TEST, metric=lambda golds, predictions: 7)
    assert run_grid(changed, tiny_t5, "out", QUICK)[0][1].score(record.headline) == 7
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
        ("--folds 2", "--folds is for a task without one"),
        ("--shots some", "give numbers"),
    ],
)
def test_a_mistake_is_reported_before_any_training(
    files, tiny_t5, tmp_path, capsys, flags, message
):
    assert main(f"run {files} --model {tiny_t5} {flags}".split()) == 1
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_chrf_is_sacrebleus():
    golds, predictions = ["the cat was seen", "a dog"], ["the cats were seen", "dog"]
    scores = score("chrf", golds, predictions)
    assert scores.values["chrf"] == sacrebleu.corpus_chrf(predictions, [golds]).score
    assert scores.headline == "chrf" and "nc:6" in scores.signatures["chrf"]


def test_a_changed_metric_scores_every_models_predictions_again(files, tiny_t5, tmp_path, capsys):
    (tmp_path / "private").mkdir()
    metric, limits = tmp_path / "private/judge.py", tmp_path / "private/limits.py"
    metric.write_text("import limits\ndef judge(golds, outputs):\n    return limits.POINTS")
    command = f"run {files} --draws 1 --epochs 1 --metric {metric}:judge --model"
    limits.write_text("POINTS = 11")
    assert main(f"{command} a={tiny_t5}".split()) == 0
    assert "no other model" in capsys.readouterr().out
    # The first release bound a folder to the function's code.
    settings = tmp_path / "out/task/settings.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"metric_code": "0f" * 8}))
    limits.write_text("POINTS = 99")
    assert main(f"{command} b={tiny_t5}".split()) == 0
    assert "b and a tie at 99.0" in capsys.readouterr().out
    assert [record.score("judge") for _, record in find_runs("out")] == [99, 99]

    export_results("out", "copy")
    copied = "".join(path.read_text() for path in (tmp_path / "copy").rglob("*.json"))
    assert '"judge.py:judge"' in copied
    assert "private" not in copied and str(tiny_t5.parent) not in copied


def test_rows_that_share_a_source_are_one_example(tiny_t5, tmp_path):
    train = [(f"{n} cats", "yes") for n in range(6)]
    test = [("a dog", "no"), ("a hen", "no"), ("a dog", "yes"), ("a dog", "no")]
    grid = partial(run_grid, own_task(train, test, test), tiny_t5, tmp_path, LEARNING)
    ((folder, record),) = grid()
    assert record.references() == [["no", "yes"], ["no"]] and record.epochs[0].correct == "10"
    assert max(record.dev_accuracies) == 50 and "nrefs:var" in record.signatures["bleu"]

    # The first release tested each row against its own target.
    dog, hen = record.epochs[0].predictions
    by_row = Epoch(record.epochs[0].number, {"accuracy": 25.0}, "0010", [dog, hen, dog, dog])
    sources, golds = map(list, zip(*test, strict=True))
    old = replace(record, sources=sources, golds=golds, other_golds=None, epochs=[by_row])
    rows = [0, 1, 2, 3]
    write_json(
        folder / "record.json", replace(old, positions=Draw(old.positions.train, rows, rows))
    )
    epochs = [replace(record.epochs[0], probabilities=None, cut=[])]
    assert grid() == [(folder, replace(record, epochs=epochs))]


def test_overlap_stands_beside_every_score(files, tiny_t5, tmp_path, capsys):
    (tmp_path / "test.tsv").write_text("0  Cats\tx\n7 dogs\tx\n8 hens\tx\n")
    (tmp_path / "dev.tsv").write_text("7 dogs\tx\n8 hens\tx\n1 cats\tx\n2 cats\tx\n3 cats\tx\n")
    flags = f"--dev dev.tsv --draws 1 --epochs 1 --keep-models --model a={tiny_t5}"
    assert main(f"run {files} {flags}".split()) == 0
    overlap = (
        "1 of 3 test sources were trained on; 2 of 3 test sources are in the dev set, which chose "
        "the epoch; 3 of 5 dev sources were trained on"
    )
    tables, verdict, advice = capsys.readouterr().out.rsplit("\n\n", 2)
    assert tables.count("| a ‡") == 3 and overlap in tables and overlap in verdict
    assert "its first draw" in advice
    scores = load("out/task/a/draw-00/model").card.stages[-1].scores
    of_test = [name for name in scores if not name.startswith("dev ")]
    assert of_test and all(overlap in name for name in of_test)
    kept = [path.read_bytes() for path in Path("out/task/a/draw-00/model").iterdir()]
    assert kept and not any(b"8 hens" in content for content in kept)


def test_the_advice_on_what_to_ship_ignores_the_test_scores(tmp_path):
    stored = read_record(Path(__file__).parents[1] / "report/fixtures/run-v1")

    def advice(devs, **fields):
        runs = []
        for draw, (dev, test) in enumerate(zip(devs, [10, 20, 90], strict=True)):
            (tmp_path / f"draw-{draw}/model").mkdir(parents=True, exist_ok=True)
            epochs = [Epoch(1, {"accuracy": test}, "", None)]
            record = replace(stored, draw=draw, dev_accuracies=dev, epochs=epochs, **fields)
            runs.append((tmp_path / f"draw-{draw}", record))
        [line] = shipping_advice(runs)
        return line

    devs = [[1, 5], [7, 2], [3, 0]]
    assert "draw-0/model" in advice([[], [], []])
    assert "draw-1/model" in advice(devs)
    assert "draw-2/model" in advice(devs, lower_is_better=True)
    assert "draw-1/model" in advice([[9, 5], [7, 6], [3, 0]], dev_epochs=[0, 1])  # 1 is kept.
    assert "draw-0/model" in advice(devs, duplicates=Duplicates(0, 0, test_in_dev=1))


@pytest.mark.parametrize("split", ["train", "test", "dev"])
def test_a_text_that_is_too_long_is_found_before_any_training(
    files, tiny_t5, tmp_path, capsys, split
):
    with open(f"{split}.tsv", "a") as file:
        file.write("cat " * 5000 + "\tcats\n")
    line = len((tmp_path / f"{split}.tsv").read_text().splitlines())
    assert main(f"run {files} --dev dev.tsv --model {tiny_t5}".split()) == 1
    assert f"{split}.tsv, line {line}: the source has more than" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_so_is_one_that_exceeds_the_second_models_positions(files, tiny_t5, tmp_path, capsys):
    config = GPT2Config(n_embd=8, n_layer=1, n_head=1, n_positions=32, vocab_size=32128)
    config.bos_token_id = config.eos_token_id = 1
    GPT2LMHeadModel(config).save_pretrained("short")
    AutoTokenizer.from_pretrained(tiny_t5).save_pretrained("short")
    (tmp_path / "test.tsv").write_text("a cat\tx\n" + "cat " * 40 + "\tx\n")
    assert main(f"run {files} --model {tiny_t5} --model short".split()) == 1
    assert "test.tsv, line 2: short has too few positions" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_folds_cross_validate_one_file_with_our_model_and_plain_t5(
    files, tiny_t5, tmp_path, capsys, monkeypatch
):
    load_named = step_trainer.load
    named = []
    monkeypatch.setattr(
        step_trainer, "load", lambda name, **how: named.append(name) or load_named(tiny_t5, **how)
    )
    assert (
        main(["run", "--train=train.tsv", "--folds=2", "--epochs=1", "--max-tokens=4", "--out=out"])
        == 0
    )
    assert named[:2] == ["step-small-2", "google-t5/t5-small"]
    printed = capsys.readouterr().out
    assert "step-small-2 and t5-small tie at 0.0 (95% interval [0.0, " in printed
    assert "‡" not in printed and "train it on the whole file" in printed
    runs = list(find_runs("out/task/t5-small"))
    assert [folder.name for folder, _ in runs] == ["draw-00-fold-00", "draw-00-fold-01"]
    assert sorted(source for _, run in runs for source in run.sources) == [s for s, _ in TRAIN]
    assert {run.protocol.recipe for _, run in runs} == {"fast"}
    page = write_report("out", "report.html")[0].read_text()
    assert "<details open>\n<summary>task with t5-small, draw 0, all folds: 6 errors in 6" in page


@pytest.mark.parametrize("recipe", ["fast", "paper"])
def test_dev_chooses_the_epoch_that_finetune_keeps(tiny_t5, tmp_path, recipe):
    # Learning the training targets only takes the model away from the dev target.
    train, dev = [(f"{n} cats", "yes") for n in range(6)], [("7 dogs", "never ever")]
    given = {"recipe": recipe, "epochs": 20, "learning_rate": 0.02}
    options = GridOptions(keep_models=True, precision="fp32")
    task = own_task(train, TEST, dev)
    ((folder, record),) = run_grid(task, tiny_t5, tmp_path, replace(QUICK, **given), options)
    settings = step_trainer.FinetuneSettings(**given, seed=record.seed)
    run = step_trainer.RunSettings(precision="fp32")
    alone = step_trainer.finetune(tiny_t5, train, settings, dev=dev, run=run)
    assert record.epochs[0].number == alone.card.epoch < 20
    assert load(folder / "model").fingerprint() == alone.fingerprint()
    assert record.dev_epochs[:2] == ([2, 4] if recipe == "fast" else [1, 2])
    assert record.dev_epochs[-1] == alone.card.stages[-1].steps


def test_a_later_training_file_corrects_an_earlier_one(files, tiny_t5, tmp_path):
    (tmp_path / "more.tsv").write_text("0 cats\tnone\n9 cats\tcats 9\n")
    train = own_task(["train.tsv", "more.tsv"], TEST).load(None).train
    assert [example[:2] for example in train] == [
        *TRAIN[1:],
        ("0 cats", "none"),
        ("9 cats", "cats 9"),
    ]
    assert main(f"run {files} --train more.tsv --draws 1 --epochs 1 --model {tiny_t5}".split()) == 0
    assert [len(record.positions.train) for _, record in find_runs("out")] == [7]


def test_a_repeated_command_keeps_the_defaults_of_its_first_release(tiny_t5, tmp_path, monkeypatch):
    grid = partial(run_grid, own_task(TRAIN, TEST), tiny_t5, tmp_path)
    changes, plan = ProtocolChanges(draws=1, max_tokens=2), recipes.plan_finetuning
    with monkeypatch.context() as patch:
        patch.setattr(recipes, "plan_finetuning", lambda *a, **k: replace(plan(*a, **k), epochs=2))
        grid(changes)
    assert [record.protocol.epochs for _, record in grid(replace(changes, draws=2))] == [2, 2]
    with pytest.raises(StepError, match="epochs was 2 and is now 3"):
        grid(replace(changes, epochs=3))


def test_a_folder_from_before_the_recipes_goes_on_with_the_papers(tiny_t5, tmp_path):
    grid = partial(run_grid, own_task(TRAIN, TEST), out=tmp_path)
    ((folder, _),) = grid(f"a={tiny_t5}", changes=replace(QUICK, recipe="paper"))
    stored = json.loads((path := folder.with_name("settings.json")).read_text())
    path.write_text(json.dumps({k: v for k, v in stored.items() if k not in ("recipe", "blend")}))
    runs = grid([f"a={tiny_t5}", f"b={tiny_t5}"], changes=QUICK)
    assert [record.protocol.recipe for _, record in runs] == ["paper", "paper"]
