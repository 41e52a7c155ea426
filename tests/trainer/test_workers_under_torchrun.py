import shutil
import subprocess

import pytest

from step_trainer import load
from tests.trainer.small_models import same_weights
from tests.trainer.test_torchrun import ISOLATED, torchrun

WITH_AND_WITHOUT = """
import sys, torch
from step_trainer import cli
out, *command = sys.argv[1:]
torch.distributed.init_process_group("gloo")
for workers in "02":
    assert cli.main([*command, "--data-workers", workers, "--out", f"{out}/{workers}"]) == 0
"""


def test_each_process_may_have_data_workers(treebank, tiny_t5, tmp_path, monkeypatch):
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("needs unshare, iproute2 and the right to make a network namespace")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    (script := tmp_path / "script.py").write_text(WITH_AND_WITHOUT)
    flags = "--recipe fast --device cpu --max-steps 5 --batch-size 5 --eval-instances 0"
    command = "pretrain", "--model", tiny_t5, "--trees", treebank, *flags.split()
    ended = torchrun(script, tmp_path, *command)
    assert ended.returncode == 0, ended.stderr
    assert same_weights(load(tmp_path / "0", "cpu"), load(tmp_path / "2", "cpu"))
