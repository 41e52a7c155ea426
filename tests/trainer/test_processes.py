"""Real processes: killed, signalled, and two at a time."""

import errno
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch.distributed import TCPStore

from step_datagen import StepError
from step_trainer import FinetuneSettings, finetune, hardware, load
from step_trainer.cli import main
from step_trainer.formats.checkpoint_folder import checkpoints_in
from step_trainer.hub import networks
from step_trainer.logs import TrainingLog
from tests.trainer.small_models import cut, json_lines, same_weights, zero_half

# Kills itself in a call that is made once for each checkpoint or optimizer step.
KILLED = """
import os, signal, sys
from step_trainer import cli
from step_trainer import logs as log
from step_trainer import model
owner, name, fatal = {"saving": (model.Model, "write", 2),
                      "training": (log.TrainingLog, "add", 5)}[sys.argv[1]]
real, calls = getattr(owner, name), []
def dying(*arguments):
    real(*arguments)
    calls.append(1)
    if len(calls) == fatal:
        os.kill(os.getpid(), signal.SIGKILL)
setattr(owner, name, dying)
cli.main(sys.argv[2:])
"""


@pytest.fixture(scope="module")
def command(data, tiny_t5):
    flags = "--max-steps 6 --batch-size 5 --denoise-batch-size 1 --save-every 2 --device cpu"
    paths = ["--data", data["step"], "--denoise", data["denoise"], "--model", tiny_t5]
    return ["pretrain", *map(str, paths), *flags.split(), "--eval-instances", "2", "--out"]


@pytest.fixture(scope="module")
def unbroken(command, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    assert main([*command, str(out)]) == 0
    return out


def losses(out):
    rows = json_lines(out / "metrics.jsonl") + json_lines(out / "held_out.jsonl")
    return [(row["step"], row["objective"], row["loss"]) for row in rows]


def test_sigkill_in_a_save_and_in_a_step_loses_nothing(command, unbroken, tmp_path):
    for moment, newest in ("saving", "step-00000002"), ("training", "step-00000004"):
        killed = subprocess.run([sys.executable, "-c", KILLED, moment, *command, tmp_path])
        assert killed.returncode == -signal.SIGKILL
        assert checkpoints_in(tmp_path)[-1].name == newest
        assert bool(list(tmp_path.glob("checkpoints/*.partial"))) == (moment == "saving")
    with open(tmp_path / "metrics.jsonl", "a") as metrics:
        metrics.write('{"step": 5, "obj')
    assert main([*command, str(tmp_path)]) == 0
    assert same_weights(load(tmp_path), load(unbroken))
    assert losses(tmp_path) == losses(unbroken)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGINT, 130)])
def test_a_signal_saves_and_exits(command, unbroken, tmp_path, monkeypatch, number, status):
    real, handler = TrainingLog.add, signal.getsignal(number)

    def signalling(self, step, objective, *rest):
        real(self, step, objective, *rest)
        if (step, objective) == (3, "step"):
            signal.raise_signal(number)

    monkeypatch.setattr(TrainingLog, "add", signalling)
    with pytest.raises(SystemExit) as stopped:
        sys.exit(main([*command, str(tmp_path)]))
    assert stopped.value.code == status and signal.getsignal(number) == handler
    assert checkpoints_in(tmp_path)[-1].name == "step-00000003"
    assert main([*command, str(tmp_path)]) == 0
    assert same_weights(load(tmp_path), load(unbroken))


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        ("model.safetensors", zero_half),
        ("model.safetensors", cut),
        ("resume.safetensors", zero_half),
        ("resume.json", lambda path: path.write_text(path.read_text().replace("6", "5"))),
        ("tokenizer.json", Path.unlink),
    ],
)
def test_a_run_goes_on_from_the_newest_sound_checkpoint(
    command, unbroken, tmp_path, caplog, file, damage
):
    out = shutil.copytree(unbroken, tmp_path / "run")
    damage(checkpoints_in(out)[-1] / file)
    assert main([*command, str(out)]) == 0
    assert "Going back past a damaged checkpoint" in caplog.text and "steps 5 to 6" in caplog.text
    assert same_weights(load(out), load(unbroken)) and losses(out) == losses(unbroken)
    assert (out / "checkpoints/step-00000006.damaged").is_dir()


def test_a_cut_checkpoint_without_checksums_is_passed_over_too(command, unbroken, tmp_path):
    out = shutil.copytree(unbroken, tmp_path / "run", ignore=shutil.ignore_patterns("checksums.*"))
    cut(checkpoints_in(out)[-1] / "resume.safetensors")
    assert main([*command, str(out)]) == 0
    assert same_weights(load(out), load(unbroken))


def test_a_run_without_a_sound_checkpoint_is_refused(command, unbroken, tmp_path, capsys):
    out = shutil.copytree(unbroken, tmp_path / "run")
    for checkpoint in checkpoints_in(out):
        zero_half(checkpoint / "model.safetensors")
    assert main([*command, str(out)]) == 1
    assert "has no sound checkpoint" in capsys.readouterr().err
    assert len(checkpoints_in(out)) == 3


@pytest.mark.parametrize("file", ["model.safetensors", "config.json", "step.json"])
def test_an_empty_final_model_is_written_again(command, unbroken, tmp_path, caplog, file):
    out = shutil.copytree(unbroken, tmp_path / "run")
    (out / file).write_bytes(b"")
    assert main([*command, str(out)]) == 0
    assert "Writing the final model again" in caplog.text
    assert same_weights(load(out), load(unbroken))


@pytest.mark.parametrize("stopped_in", [2, 3], ids=["the best epoch", "the last epoch"])
def test_a_signal_does_not_wait_for_the_dev_set(plain_model, tmp_path, stopped_in):
    def tune(out, stop=None):
        def score(epoch, model):
            if epoch == stop:
                signal.raise_signal(signal.SIGTERM)
                pytest.fail("the scoring went on")
            return -abs(epoch - 2)

        settings = FinetuneSettings(epochs=3)
        return finetune(plain_model, [("a b", "b a")], settings, out=out, after_epoch=score)

    with pytest.raises(SystemExit):
        tune(tmp_path / "stopped", stopped_in)
    assert checkpoints_in(tmp_path / "stopped")[-1].name == f"step-{stopped_in:08}"
    resumed, whole = tune(tmp_path / "stopped"), tune(tmp_path / "whole")
    assert resumed.card.epoch == 2 and same_weights(resumed, whole)
    scores = [json_lines(tmp_path / name / "held_out.jsonl") for name in ("stopped", "whole")]
    assert scores[0] == scores[1]


@contextmanager
def two_processes(*arguments):
    if sys.platform != "linux":
        pytest.skip("names Linux's loopback interface")
    # torch's own rendezvous would listen on every interface, so the test hosts it on loopback.
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        store = TCPStore(
            "127.0.0.1",
            port,
            None,
            True,
            wait_for_workers=False,
            master_listen_fd=listener.detach(),
        )
    environment = os.environ | {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(store.port),
        "TORCHELASTIC_USE_AGENT_STORE": "True",
        "GLOO_SOCKET_IFNAME": "lo",
        "WORLD_SIZE": "2",
    }
    command = [sys.executable, *arguments]
    workers = [subprocess.Popen(command, env=environment | {"RANK": rank}) for rank in "01"]
    try:
        yield workers
    finally:
        for worker in workers:
            worker.kill()


# Fine-tunes twice: to the end, and until the first process alone is signalled.
TUNING = """
import os, signal, sys, torch
from step_trainer import FinetuneSettings, finetune
def tune(score, out=None):
    pairs = [("a b", "b a"), ("c d", "d c")]
    return finetune(sys.argv[1], pairs, FinetuneSettings(epochs=3), after_epoch=score, out=out)
torch.distributed.init_process_group("gloo")
tuned = tune(lambda epoch, model: -abs(epoch - 2))
with open(f"{sys.argv[2]}/rank-{os.environ['RANK']}", "w") as file:
    print(tuned.card.epoch, tuned.fingerprint(), file=file)
try:
    tune(lambda epoch, model: signal.raise_signal(signal.SIGTERM), f"{sys.argv[2]}/stopped")
except SystemExit as stop:
    torch.distributed.destroy_process_group()
    sys.exit(stop.code)
"""


def test_every_process_gets_the_best_epoch_and_all_stop_together(tiny_t5, tmp_path):
    with two_processes("-c", TUNING, tiny_t5, tmp_path) as workers:
        assert [worker.wait(timeout=300) for worker in workers] == [143, 143]
    first, second = ((tmp_path / f"rank-{rank}").read_text() for rank in "01")
    assert first == second and first.startswith("2 ")
    assert checkpoints_in(tmp_path / "stopped")[-1].name == "step-00000001"


@pytest.mark.parametrize("fails", [False, True])
def test_the_group_is_not_ended_after_an_error(monkeypatch, fails):
    """Under NCCL, ending it would wait for the processes that wait for this one."""
    monkeypatch.setenv("WORLD_SIZE", "2")
    with mock.patch.object(hardware, "distributed") as distributed:
        distributed.is_initialized.return_value = False
        distributed.get_rank.return_value = 0
        with suppress(StepError), hardware.process_group(torch.device("cpu")):
            if fails:
                raise StepError("a mistake")
    assert distributed.destroy_process_group.called != fails


def test_two_processes_match_one(command, tiny_t5, tmp_path):
    exact = ["--precision", "fp32", "--dropout", "0"]
    with two_processes("-m", "step_trainer", *command, tmp_path / "two", *exact) as workers:
        assert main([*command, str(tmp_path / "one"), *exact]) == 0
        assert [worker.wait(timeout=300) for worker in workers] == [0, 0]

    expected = [(*row, pytest.approx(loss, rel=1e-5)) for *row, loss in losses(tmp_path / "one")]
    assert losses(tmp_path / "two") == expected
    start, one, two = (
        load(p).t5.state_dict() for p in (tiny_t5, tmp_path / "one", tmp_path / "two")
    )
    for name, weights in one.items():
        assert (two[name] - weights).norm() <= 1e-3 * (weights - start[name]).norm(), name


def test_a_fault_that_may_pass_is_no_damage(command, unbroken, tmp_path, monkeypatch, capsys):
    out, real = shutil.copytree(unbroken, tmp_path / "run"), networks.open_network

    def failing(place):
        if place.endswith("step-00000006"):
            raise OSError(errno.EIO, "Input/output error")
        return real(place)

    monkeypatch.setattr(networks, "open_network", failing)
    assert main([*command, str(out)]) == 1
    assert "Input/output error" in capsys.readouterr().err and len(checkpoints_in(out)) == 3
