"""Real processes: killed, signalled, and two at a time."""

import os
import signal
import socket
import subprocess
import sys

import pytest
from torch.distributed import TCPStore

from step_trainer import load
from step_trainer.cli import main
from step_trainer.loop.logs import TrainingLog
from step_trainer.model.card import checkpoints_in
from tests.trainer.small_models import json_lines, same_weights

# Kills itself in a call that is made once for each checkpoint or optimizer step.
KILLED = """
import os, signal, sys
from step_trainer import cli
from step_trainer.loop import logs as log
from step_trainer.model import model
owner, name, fatal = {"saving": (model.Model, "save", 2),
                      "training": (log.TrainingLog, "optimizer_step", 5)}[sys.argv[1]]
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
    real, handler = TrainingLog.optimizer_step, signal.getsignal(number)

    def signalling(self, step, objective, *rest):
        real(self, step, objective, *rest)
        if (step, objective) == (3, "step"):
            signal.raise_signal(number)

    monkeypatch.setattr(TrainingLog, "optimizer_step", signalling)
    with pytest.raises(SystemExit) as stopped:
        sys.exit(main([*command, str(tmp_path)]))
    assert stopped.value.code == status and signal.getsignal(number) == handler
    assert checkpoints_in(tmp_path)[-1].name == "step-00000003"
    assert main([*command, str(tmp_path)]) == 0
    assert same_weights(load(tmp_path), load(unbroken))


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_processes_match_one(command, tiny_t5, tmp_path):
    exact = ["--precision", "fp32", "--dropout", "0"]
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
    arguments = [sys.executable, "-m", "step_trainer", *command, tmp_path / "two", *exact]
    workers = [subprocess.Popen(arguments, env=environment | {"RANK": rank}) for rank in "01"]
    try:
        assert main([*command, str(tmp_path / "one"), *exact]) == 0
        assert [worker.wait(timeout=300) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()

    expected = [(*row, pytest.approx(loss, rel=1e-5)) for *row, loss in losses(tmp_path / "one")]
    assert losses(tmp_path / "two") == expected
    start, one, two = (
        load(p).t5.state_dict() for p in (tiny_t5, tmp_path / "one", tmp_path / "two")
    )
    for name, weights in one.items():
        assert (two[name] - weights).norm() <= 1e-3 * (weights - start[name]).norm(), name
