"""What a signal leaves behind, and which mistakes are reported before torch is loaded."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from step_eval import find_runs
from step_eval.cli import main
from step_eval.runs import execution
from step_eval.runs.folders import GridFolder

PAIRS = "".join(f"{n} cats\tcats {n}\n" for n in range(6))


@pytest.fixture
def command(tiny_t5, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pairs.tsv").write_text(PAIRS)
    flags = "--train pairs.tsv --folds 2 --epochs 1 --max-tokens 2 --out out"
    return ["run", *flags.split(), f"--model=m={tiny_t5}"]


def status_of(command):
    try:
        return main(command)
    except SystemExit as stop:
        return stop.code


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGINT, 130)])
def test_a_signal_during_a_folds_last_save_stops_the_command(command, monkeypatch, number, status):
    import safetensors.torch

    save = safetensors.torch.save_file

    def save_under_signal(tensors, path, *rest, **more):
        if Path(path).name == "resume.safetensors":
            os.kill(os.getpid(), number)
        save(tensors, path, *rest, **more)

    with monkeypatch.context() as patch:
        patch.setattr(safetensors.torch, "save_file", save_under_signal)
        assert status_of(command) == status
    assert not Path("out/task/m/draw-00-fold-01").exists()
    assert main(command) == 0
    assert len(list(find_runs("out"))) == 2


def test_the_next_command_removes_what_a_kill_left_beside_a_record(command, tiny_t5, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(execution, "remove_unfinished", lambda folder: None)
        assert main(command) == 0
    first, second = sorted(Path("out").glob("task/m/*/unfinished"))
    second.rename(second.with_name("discarded"))
    (first.parent / "model").mkdir()
    (first.parent / "model/dev-sources.json").write_text('["an earlier release stored this"]')
    with GridFolder(first.parent).lock():  # Another command is at work there.
        assert main(command) == 0
    assert first.exists()
    assert main([*command[:-1], f"--model=another={tiny_t5}"]) == 0
    assert not [*Path("out").rglob("*.safetensors"), *Path("out").rglob("dev-sources.json")]


def test_mistakes_in_files_and_folders_are_reported_without_torch(command):
    assert main(command) == 0
    Path("changed.tsv").write_text(PAIRS + "a dog\tdogs\n")
    mistakes = {
        "run --train changed.tsv --folds 2 --out out": "the pairs have changed",
        "run --train pairs.tsv --folds 3 --out out": "folds was 2 and is now 3",
        "run --train pairs.tsv --folds 2 --out pairs.tsv": "is a file",
        "run --train missing.tsv --folds 2 --out out": "missing.tsv",
        "run --test missing.tsv --model m --out out": "missing.tsv",
        "run chunking --data missing --out out": "missing has no conll2000",
        "held-out --data missing --model m": "missing has no manifest",
    }
    program = (
        "import sys; sys.modules.update(torch=None, transformers=None, matplotlib=None)\n"
        "from step_eval.cli import main\n"
        "for line in sys.argv[1:]: assert main(line.split()) == 1; print('=====', file=sys.stderr)"
    )
    ended = subprocess.run(
        [sys.executable, "-c", program, *mistakes], capture_output=True, text=True
    )
    assert ended.returncode == 0, ended.stderr
    for printed, message in zip(ended.stderr.split("=====")[:-1], mistakes.values(), strict=True):
        assert message in printed
