"""The OpenMP of torch says itself how long its threads will spin."""

import os
import re
import subprocess
import sys

import pytest

COMMAND = """
from step_datagen.console import CommandParser, run_command
parser = CommandParser()
parser.add_command("go", lambda flags: __import__("torch"))
run_command(parser, ["go"])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="GNU's OpenMP prints its spin count")
@pytest.mark.parametrize(
    ("program", "own_setting", "spins"),
    [
        (COMMAND, {}, "1000"),
        ("import step_trainer, torch", {}, "1000"),
        ("import step_trainer, torch", {"OMP_WAIT_POLICY": "PASSIVE"}, "0"),
    ],
    ids=["command", "import", "own setting"],
)
def test_threads_spin_briefly_unless_the_user_chose(program, own_setting, spins):
    inherited = {name: value for name, value in os.environ.items() if "MP_" not in name[:5]}
    environment = inherited | own_setting | {"OMP_DISPLAY_ENV": "VERBOSE"}
    command = [sys.executable, "-c", program]
    shown = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert set(re.findall(r"GOMP_SPINCOUNT = '(\d+)'", shown.stderr)) == {spins}
