"""`step-datagen` timed as a whole process. The peak of memory is Linux's."""

import subprocess
import sys
import time
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    peak_megabytes: float


# Not getrusage, whose peak starts at that of the parent process.
MEASURED = """
import re, sys
from step_datagen.cli import main
assert main() == 0
print(re.search("VmHWM:[^0-9]*([0-9]+)", open("/proc/self/status").read())[1])
"""


def cost(*arguments):
    command = [sys.executable, "-c", MEASURED, *map(str, arguments)]
    began = time.perf_counter()
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return Cost(time.perf_counter() - began, int(printed.split()[-1]) / 1024)
