"""`step-datagen` timed as a whole process."""

import os
import subprocess
import sys
import time
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    peak_megabytes: float


def start(*arguments):
    command = [sys.executable, "-m", "step_datagen", *map(str, arguments)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.Popen(command, **quiet)


def cost(*arguments):
    began = time.perf_counter()
    process = start(*arguments)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    assert status == 0
    return Cost(time.perf_counter() - began, usage.ru_maxrss / 1024)
