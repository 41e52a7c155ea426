"""The grid from end to end, with a tiny T5."""

import multiprocessing
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import msgspec
import pytest
from filelock import FileLock

import step_trainer
from step_datagen import StepError
from step_datagen.cli import main as datagen_main
from step_eval.cli import main
from step_eval.metrics import score
from step_eval.runs import execution, loaded_models, tuning, workers
from step_eval.runs.grid import run_grid
from step_eval.runs.records import find_runs
from step_eval.runs.search import best_trial, steadiest_epoch
from step_eval.tasks.catalog import TASKS, Task
from step_eval.tasks.data_sets import DataFiles
from step_eval.tasks.protocol import GridOptions, Protocol, ProtocolChanges
from step_eval.tasks.splits import Example, Splits
from step_trainer.hub.names import read_card

# A tiny model learns to write this within a few steps, so that scores are not all zero.
PAIRS = [(f"{word} <{n}>", "yes") for n in range(6) for word in ("cats", "dogs")]
SMALL = ProtocolChanges(
    recipe="paper", draws=2, epochs=3, shots=4, scored_epochs=2, max_tokens=4, learning_rate=0.1
)
OLDEST_SETTINGS = {"epochs", "batch_size", "learning_rate", "prefix_learning_rate", "seed"}
CPU = GridOptions(device=("cpu",), precision="fp32")
replace = msgspec.structs.replace


def write_pairs(folder):
    path = folder / "pairs.tsv"
    path.write_text("".join(f"{source}\t{target}\n" for source, target in PAIRS))
    return path


@pytest.fixture
def pairs(tmp_path):
    return write_pairs(tmp_path)


@pytest.fixture(scope="module")
def undisturbed(tiny_t5, tmp_path_factory):
    """The runs of two draws, done in one go, with their models."""
    folder, options = tmp_path_factory.mktemp("undisturbed"), replace(CPU, keep_models=True)
    return run_grid([write_pairs(folder)], [tiny_t5], folder, SMALL, options)


@pytest.fixture
def executed(monkeypatch):
    """The folder names of the runs that were done in this process."""
    names = []

    def execute(run, *arguments):
        names.append(run.folder.name)
        execution.execute(run, *arguments)

    monkeypatch.setattr(workers, "execute", execute)
    return names


@pytest.fixture
def small_slog(tmp_path, monkeypatch):
    form = "see ( agent = Ann , theme = box ( nmod . on = * mat ) )"
    cases = ("PP_3", "CP_3", "Q_long_mv")
    rows = "".join(f"Ann saw {n} boxes .\t{form}\t{cases[n % 3]}\n" for n in range(6))
    monkeypatch.setattr(DataFiles, "read", lambda self, file: rows)


def records(runs):
    """Without the time that each took."""
    return [replace(record, seconds=None) for _, record in runs]


def test_all_seven_tasks_run_and_slog_leaves_no_text(shared, splits_of, tiny_t5, tmp_path, capsys):
    out = tmp_path / "results"
    shrink = ["--draws=1", "--epochs=2", "--shots=4", "--test-size=17", "--max-tokens=4"]
    command = ["run", "all", f"--model=tiny={tiny_t5}", f"--out={out}", f"--data={shared}/data"]
    assert main([*command, *shrink]) == 0
    printed = capsys.readouterr().out
    for table in ("Tables 2 and B.2", "Table 3", "Table 4", "Table 5", "Table B.1"):
        assert f"the paper's {table}" in printed
    assert "Chunking with tiny: draws 1 (protocol: 5), epochs 2 (protocol: 80), shots 4" in printed

    by_task = {record.task: record for record in records(find_runs(out))}
    assert set(by_task) == set(TASKS)
    assert not any(record.data_altered for record in by_task.values())
    assert [len(by_task[name].epochs) for name in TASKS] == [2, 2, 2, 2, 1, 1, 1]
    assert len(by_task["atis-length"].dev_accuracies) == 2
    slog = by_task["slog"]
    assert sum(name.startswith("accuracy/") for name in slog.epochs[0].scores) == 17 + 4
    assert slog.epochs[0].predictions is None

    assert main(["report", str(out), f"--out={out}/report.html"]) == 0
    written = b"".join(path.read_bytes() for path in out.rglob("*") if path.is_file()).decode()
    secrets = [text for at in slog.positions.test for text in splits_of("slog").test[at][:2]]
    assert not any([text in written + printed for text in secrets])  # noqa: C419 (a failure shows no text)


def test_a_step_model_gets_the_same_draws_and_its_own_slog_settings(
    small_slog, tiny_t5, treebank, tmp_path
):
    command = ["generate", str(treebank), f"--out={tmp_path}/data", f"--tokenizer={tiny_t5}"]
    assert datagen_main([*command, "--workers=1"]) == 0
    settings = step_trainer.PretrainSettings(max_steps=1, batch_size=2)
    step_trainer.pretrain(tiny_t5, tmp_path / "data", tmp_path / "step", settings)
    changes, options = (
        ProtocolChanges(draws=1, epochs=1, shots=2, max_tokens=3),
        replace(CPU, keep_models=True),
    )
    runs = run_grid(["slog"], [tiny_t5, tmp_path / "step"], tmp_path / "out", changes, options)
    plain, step = records(runs)
    assert (plain.positions, plain.seed) == (step.positions, step.seed)
    assert (plain.protocol.batch_size, step.protocol.batch_size) == (96, 48)
    assert len(step_trainer.load(runs[1][0] / "model").prefix) == 10


def test_records_can_be_scored_again_and_match_the_kept_models(undisturbed):
    first, second = records(undisturbed)
    assert first.positions != second.positions
    for folder, record in undisturbed:
        assert [epoch.number for epoch in record.epochs] == [2, 3]
        assert record.sources == [PAIRS[at][0] for at in record.positions.test]
        for epoch in record.epochs:
            assert epoch.scores == score("text", record.golds, epoch.predictions).values
        kept = step_trainer.load(folder / "model")
        assert kept.predict(record.sources, max_tokens=4) == record.epochs[-1].predictions
        again = [p.probability for (p,) in kept.predict_n_best(record.sources, max_tokens=4)]
        # Outside training, the logits of unlikely tokens are estimated in 8 bits.
        assert record.epochs[-1].probabilities == pytest.approx(again, rel=1e-2)
        assert not (folder / "unfinished").exists()


def test_the_best_dev_epoch_is_the_one_tested_and_kept(tiny_t5, tmp_path):
    examples = [Example(*pair) for pair in PAIRS]
    protocol = Protocol(draws=1, epochs=8, batch_size=12, learning_rate=0.1, max_tokens=4)
    task = Task(
        "mine", "Mine", lambda files: Splits(examples, examples[:3], examples[:3]), "text", protocol
    )
    [(folder, record)] = run_grid(
        [task], [tiny_t5], tmp_path, options=replace(CPU, keep_models=True)
    )
    [epoch] = record.epochs
    assert record.dev_accuracies[0] < epoch.scores["accuracy"] == 100
    assert epoch.number == record.dev_accuracies.index(100) + 1 < 8
    assert read_card(folder / "model").epoch == epoch.number
    assert record.duplicates.pairs == 3


def test_a_grid_that_stops_inside_a_run_resumes_there(
    undisturbed, tiny_t5, pairs, tmp_path, monkeypatch
):
    monkeypatch.setattr(tuning, "RunSettings", partial(step_trainer.RunSettings, save_every=1))
    tested, test = [], tuning.tested_epoch

    def stop_once(run, model, number):
        tested.append((run.draw, number))
        if len(tested) == 4:
            raise KeyboardInterrupt
        return test(run, model, number)

    monkeypatch.setattr(tuning, "tested_epoch", stop_once)
    with pytest.raises(KeyboardInterrupt):
        run_grid([pairs], [tiny_t5], tmp_path / "out", SMALL, CPU)
    assert records(run_grid([pairs], [tiny_t5], tmp_path / "out", SMALL, CPU)) == records(
        undisturbed
    )
    assert tested == [(0, 2), (0, 3), (1, 2), (1, 3), (1, 3)]


def test_only_what_is_missing_is_run(tiny_t5, pairs, tmp_path, executed):
    grid = partial(run_grid, [pairs], [tiny_t5], tmp_path / "out")
    grid(replace(SMALL, draws=1), CPU)
    grid(SMALL, CPU)
    grid(SMALL, CPU)
    assert executed == ["draw-00", "draw-01"]
    [(folder, _)] = grid(replace(SMALL, draws=1), replace(CPU, keep_models=True))
    assert executed[2:] == ["draw-00"]
    assert (folder / "model").is_dir()


def test_what_would_change_the_results_is_refused(tiny_t5, pairs, tmp_path):
    out, one = tmp_path / "out", replace(SMALL, draws=1)
    model = shutil.copytree(tiny_t5, tmp_path / "m")
    [(folder, _)] = run_grid([pairs], [model], out, one, replace(CPU, keep_models=True))
    with pytest.raises(StepError, match="epochs was 3 and is now 4"):
        run_grid([pairs], [model], out, replace(one, epochs=4), CPU)
    with pytest.raises(StepError, match="shots was 4 and is now 5"):
        run_grid([pairs], [f"another={model}"], out, replace(one, shots=5), CPU)
    shutil.copy(folder / "model/model.safetensors", model)
    with pytest.raises(StepError, match="the model has changed"):
        run_grid([pairs], [model], out, one, CPU)
    pairs.write_text(pairs.read_text() + "birds\tno\n")
    with pytest.raises(StepError, match="the pairs have changed"):
        run_grid([pairs], [f"m={tiny_t5}"], out, one, CPU)


def test_runs_side_by_side_give_the_records_of_one_by_one(
    undisturbed, tiny_t5, pairs, tmp_path, executed
):
    two = run_grid([pairs], [tiny_t5], tmp_path / "two", SMALL, replace(CPU, runs_per_device=2))
    assert executed == []
    assert records(two) == records(undisturbed)


def test_a_run_without_checkpoints_gives_the_same_record(
    undisturbed, tiny_t5, pairs, tmp_path, monkeypatch
):
    monkeypatch.setattr(tuning._Tuning, "_needs_checkpoints", lambda *_: False)
    runs = run_grid([pairs], [tiny_t5], tmp_path / "out", SMALL, replace(CPU, keep_models=True))
    assert records(runs) == records(undisturbed)
    assert all(record.seconds > 0 and (folder / "model").is_dir() for folder, record in runs)


def test_a_model_is_loaded_once_for_all_its_runs(tiny_t5, pairs, tmp_path, monkeypatch):
    loaded, load = [], loaded_models._load_unchanged
    monkeypatch.setattr(loaded_models, "_load_unchanged", lambda m: loaded.append(m) or load(m))
    assert len(run_grid([pairs], [tiny_t5], tmp_path / "out", SMALL, CPU)) == 2
    assert len(loaded) == 1


def test_local_benchmarks_need_no_parser_cluster_or_downloader(shared, tiny_t5, tmp_path):
    program = (
        "import sys; sys.modules.update(spacy=None, ray=None, pooch=None); "
        "from step_eval.cli import main; sys.exit(main())"
    )
    flags = [f"--model={tiny_t5}", f"--out={tmp_path}", f"--data={shared}/data", "--draws=1"]
    shrink = ["--epochs=1", "--shots=4", "--test-size=4", "--max-tokens=4"]
    subprocess.run(
        [sys.executable, "-c", program, "run", "verb-emphasis", *flags, *shrink], check=True
    )
    assert len(list(find_runs(tmp_path))) == 1


def test_a_run_that_another_command_holds_is_left_until_last(
    tiny_t5, pairs, tmp_path, executed, monkeypatch
):
    held = tmp_path / "out/file-pairs.tsv/m/draw-00"
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(workers, "execute", lambda *_: 1 / 0)
        run_grid([pairs], [f"m={tiny_t5}"], tmp_path / "out", SMALL, CPU)
    other_command, execute = FileLock(held / ".lock", thread_local=False), workers.execute

    def execute_and_free(run, *arguments):
        execute(run, *arguments)
        threading.Timer(0.2, other_command.release).start()

    monkeypatch.setattr(workers, "execute", execute_and_free)
    with ThreadPoolExecutor(1) as other_thread:
        other_thread.submit(other_command.acquire).result()
    assert len(run_grid([pairs], [f"m={tiny_t5}"], tmp_path / "out", SMALL, CPU)) == 2
    assert executed == ["draw-01", "draw-00"]


def test_a_secret_tasks_marks_quote_nothing(tiny_t5, tmp_path):
    train = [Example(f"{word} cats", "yes") for word in "abcdefghij"]
    splits = Splits(train, [Example("90210 cats", "yes")])
    task = Task("mine", "Mine", lambda files: splits, secret=True)
    changes = replace(SMALL, draws=1, shots=10, epochs=1)
    [(folder, record)] = run_grid(task, tiny_t5, tmp_path, changes, CPU)
    assert "lost_word" in [mark.kind for mark in record.epochs[0].marks[0]]
    assert "'90210'" not in (folder / "record.json").read_text()


def test_the_search_chooses_slogs_settings(small_slog, tiny_t5, tmp_path):
    options = replace(CPU, search=True, trials=3, keep_slog_predictions=True)
    changes = ProtocolChanges(draws=1, epochs=2, max_tokens=3)
    *trials, final = records(run_grid(["slog"], [tiny_t5], tmp_path, changes, options))
    assert [len(trial.epochs) for trial in trials] == [2, 2, 2]
    assert len({trial.protocol.learning_rate for trial in trials}) == 3
    assert len({trial.seed for trial in trials} - {final.seed}) == 1
    best = best_trial(trials)
    assert final.protocol.learning_rate == best.protocol.learning_rate
    assert final.protocol.batch_size == best.protocol.batch_size
    assert final.protocol.epochs == steadiest_epoch(best)[0]
    assert (final.sources, final.golds, len(final.epochs[0].predictions)) == (None, None, 6)
    assert final.data_altered
    assert main(["report", str(tmp_path), f"--out={tmp_path}/report.html"]) == 0
    assert f"{best.draw} (chosen)" in (tmp_path / "report.md").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["pasivization"], "neither a file nor a task"),
        (["pairs.tsv"], "has 12 examples, too few to train on 100"),
        (["--train=pairs.tsv"], "with --test FILE or --folds"),
        (["--train=pairs.tsv", "--folds=13"], "12 sources, too few for 13 folds"),
        (["--train=pairs.tsv", "--folds=3", "--shots=9"], "on 9 in each of 3 folds"),
        (["pairs.tsv", "--shots=12"], "and test on the rest"),
        (["pairs.tsv", "--shots=4", "--epochs=0"], "--epochs"),
        (["pairs.tsv", "--shots=4", "--model=other/m"], "Two models are labelled m"),
        (["pairs.tsv", "--shots=4", "--model=..=x"], "lacks a label"),
        (["pairs.tsv", "./pairs.tsv"], "Two files are called pairs.tsv"),
        (["pairs.tsv", "--out=memory://results"], "must be a local folder"),
        (["pairs.tsv", "--search"], "--search is for slog"),
        (["slog", "--search", "--batch-size=2"], "--search chooses --batch-size"),
        (["slog", "--data=nowhere"], "nowhere has no slog/"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(
    tiny_t5, pairs, monkeypatch, capsys, arguments, message
):
    monkeypatch.chdir(pairs.parent)
    usual = [flag for flag in ("--out=out", "--data=.") if flag[:6] not in " ".join(arguments)]
    assert main(["run", f"--model=m={tiny_t5}", *usual, *arguments]) == 1
    assert message in capsys.readouterr().err
    assert not (pairs.parent / "out").exists()


@pytest.mark.parametrize(
    ("splits", "message"),
    [
        (Splits([Example("a", "b")] * 3), "has no test set"),
        (Splits([], [Example("a", "b")]), "no training"),
    ],
)
def test_a_task_that_leaves_nothing_to_train_or_test_on_is_refused_at_once(
    tmp_path, splits, message
):
    task = Task("mine", "Mine", lambda files: splits, protocol=Protocol(draws=1))
    with pytest.raises(StepError, match=message):
        run_grid([task], ["no model is loaded"], tmp_path)


def test_on_several_devices_a_loader_may_be_a_lambda_and_an_error_ends_all(tiny_t5, tmp_path):
    splits = Splits([Example(*pair) for pair in PAIRS])
    task = Task("mine", "Mine", lambda files: splits)
    endless = replace(SMALL, epochs=1_000_000)
    with pytest.raises(StepError, match="no cuda:99"):
        run_grid([task], [tiny_t5], tmp_path, endless, replace(CPU, device=("cpu", "cuda:99")))
    assert not multiprocessing.active_children()


def test_flags_without_effect_are_named(tiny_t5, pairs, tmp_path, caplog):
    changes, options = replace(SMALL, draws=1, prefix_length=3), replace(CPU, trials=2)
    run_grid([pairs], [tiny_t5], tmp_path / "out", changes, options)
    assert (
        "--prefix-length has no effect" in caplog.text and "--trials has no effect" in caplog.text
    )


def test_a_grid_without_the_newer_settings_resumes(tiny_t5, tmp_path, executed):
    pairs = write_pairs(tmp_path).rename(tmp_path / os.fsdecode(b"caf\xe9.tsv"))
    ((folder, _),) = run_grid([pairs], [tiny_t5], tmp_path / "out", replace(SMALL, draws=1), CPU)
    stored = msgspec.json.decode((path := folder.with_name("settings.json")).read_bytes())
    newer = {*step_trainer.FinetuneSettings.__struct_fields__} - OLDEST_SETTINGS
    assert {"prefix_length", "optimizer"} <= newer <= stored.keys()
    path.write_bytes(msgspec.json.encode({key: stored[key] for key in stored.keys() - newer}))
    run_grid([pairs], [tiny_t5], tmp_path / "out", SMALL, CPU)
    assert executed == ["draw-00", "draw-01"]


def test_a_run_with_a_damaged_checkpoint_starts_over(tiny_t5, pairs, tmp_path, monkeypatch, caplog):
    grid = partial(run_grid, [pairs], [tiny_t5], tmp_path / "out", replace(SMALL, draws=1), CPU)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(execution, "_environment", lambda *_: 1 / 0)
        grid()
    next(tmp_path.rglob("step-*/model.safetensors")).write_bytes(b"")
    assert len(grid()) == 1 and "draw-00 over: " in caplog.text
