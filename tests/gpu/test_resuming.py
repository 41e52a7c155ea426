import signal
import subprocess
import sys

from step_eval.cli import main as evaluate
from step_trainer import load
from step_trainer.cli import main
from step_trainer.formats.checkpoint_folder import checkpoints_in

KILLED_IN_STEP_5 = """
import os, signal, sys
from step_trainer import cli
from step_trainer.accumulation import Gradient
real, calls = Gradient.compute, []
def dying(*arguments):
    calls.append(1)
    return os.kill(os.getpid(), signal.SIGKILL) if len(calls) == 5 else real(*arguments)
Gradient.compute = dying
cli.main(sys.argv[1:])
"""


def test_a_killed_run_resumes_and_is_scored(device, offline_t5, offline_data, tmp_path, capsys):
    common = ["--data", str(offline_data), "--device", device]
    flags = "--max-steps 6 --batch-size 5 --save-every 2 --precision fp32 --out"
    command = ["pretrain", *common, "--model", str(offline_t5), *flags.split()]
    killed = subprocess.run([sys.executable, "-c", KILLED_IN_STEP_5, *command, tmp_path / "killed"])
    assert killed.returncode == -signal.SIGKILL
    assert checkpoints_in(tmp_path / "killed")[-1].name == "step-00000004"
    assert [main([*command, str(tmp_path / name)]) for name in ("killed", "whole")] == [0, 0]

    places = offline_t5, tmp_path / "whole", tmp_path / "killed"
    start, whole, resumed = (load(place, "cpu").t5.state_dict() for place in places)
    # A GPU adds up some gradients in an order that varies.
    tolerance = 0 if device == "cpu" else 1e-3
    for name, weights in whole.items():
        assert (resumed[name] - weights).norm() <= tolerance * (weights - start[name]).norm(), name
    assert evaluate(["held-out", *common, "--model", str(tmp_path / "killed")]) == 0
    assert "Copying the source" in capsys.readouterr().out
