"""Real `torchrun`. It listens on every interface, so it gets a network that has only loopback."""

import shutil
import subprocess
import sys

import pytest

from step_trainer import load
from step_trainer.formats.checkpoint_folder import checkpoints_in
from tests.conftest import ROOT
from tests.trainer.small_models import same_weights

ISOLATED = [
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "-",
]

# Runs the commands between `+`. The second process kills itself in step 3 of the last.
IN_TURN = """
import itertools, os, signal, sys, torch
from step_trainer import cli
from step_trainer.accumulation import Gradient
*commands, last = (list(g) for plus, g in itertools.groupby(sys.argv[1:], "+".__eq__) if not plus)
torch.distributed.init_process_group("gloo")
assert [cli.main(command) for command in commands] == [0] * len(commands)
real, calls = Gradient.compute, itertools.count(1)
def dying(*arguments):
    if next(calls) == 3 and os.environ["RANK"] == "1":
        os.kill(os.getpid(), signal.SIGKILL)
    return real(*arguments)
Gradient.compute = dying
sys.exit(cli.main(last))
"""


def torchrun(*arguments):
    flags = "--standalone --local-addr 127.0.0.1 --nproc-per-node 2"
    command = [*ISOLATED, sys.executable, "-m", "torch.distributed.run", *flags.split()]
    return subprocess.run([*command, *arguments], timeout=900, capture_output=True, text=True)


def test_two_processes_are_killed_and_resume(data, tiny_t5, tmp_path, monkeypatch):
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("needs unshare, iproute2 and the right to make a network namespace")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    (script := tmp_path / "in_turn.py").write_text(IN_TURN)
    common = "--model", tiny_t5, "--device", "cpu", "--save-every", "2", "--eval-instances", "0"

    def pretrain(out):
        flags = "--max-steps", "5", "--batch-size", "5", "--out", tmp_path / out
        return "pretrain", *common, "--data", data["step"], *flags

    def finetune(out):
        flags = "--epochs", "2", "--out", tmp_path / out
        return "finetune", *common[:-2], "--train", ROOT / "examples/passive.tsv", *flags

    def kill_in_last(*commands):
        ended = torchrun(script, *commands)
        assert ended.returncode and "SIGKILL" in ended.stderr, ended.stderr
        assert checkpoints_in(commands[-1])[-1].name < "step-00000004"

    kill_in_last(*pretrain("whole"), "+", *finetune("tuned"), "+", *pretrain("killed"))
    kill_in_last(*pretrain("killed"), "+", *finetune("tuned-killed"))
    ended = torchrun("-m", "step_trainer", *finetune("tuned-killed"))
    assert ended.returncode == 0, ended.stderr
    assert same_weights(load(tmp_path / "killed"), load(tmp_path / "whole"))
    assert same_weights(load(tmp_path / "tuned-killed"), load(tmp_path / "tuned"))
