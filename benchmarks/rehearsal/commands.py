"""Our commands as processes whose processor time and peak memory are known. Needs Linux."""

import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

# Not getrusage, whose peak starts at that of the parent process.
_MEASURED = """
import importlib, pathlib, sys, time
_, record, package, *arguments = sys.argv
status = importlib.import_module(f"{package}.cli").main(arguments)
usage = f"{time.process_time()} {pathlib.Path('/proc/self/status').read_text()}"
pathlib.Path(record).write_text(usage)
sys.exit(status)
"""
_POLL_SECONDS = 0.02


class Command:
    def __init__(self, process, log, record):
        self._process, self._log, self._record = process, log, record
        self._began = time.monotonic()

    def printed(self):
        return self._log.read_text()

    def usage(self):
        """So far. A process that has ended keeps its time until `kill` or `finish`."""
        cpu_seconds, peak = usage_of(psutil.Process(self._process.pid))
        return _usage(time.monotonic() - self._began, cpu_seconds, peak)

    def is_running(self):
        return psutil.Process(self._process.pid).status() != psutil.STATUS_ZOMBIE

    def wait_until(self, condition):
        while not condition():
            if not self.is_running() and not condition():
                raise RuntimeError(f"{self._log}: it ended too early.\n{self.printed()}")
            time.sleep(_POLL_SECONDS)

    def kill(self):
        usage = self.usage()
        self._process.kill()
        self._process.wait()
        return usage

    def finish(self):
        if self._process.wait():
            raise RuntimeError(f"{self._log}: it failed.\n{self.printed()}")
        cpu_seconds, status = self._record.read_text().split(" ", 1)
        return _usage(time.monotonic() - self._began, float(cpu_seconds), _peak(status))


@contextmanager
def running(package, *arguments, log, environment=None):
    record = log.with_suffix(".usage")
    with log.open("w") as printed:
        process = subprocess.Popen(
            [sys.executable, "-c", _MEASURED, record, package, *map(str, arguments)],
            env=os.environ | {"OMP_NUM_THREADS": "1"} | (environment or {}),
            stdout=printed,
            stderr=printed,
        )
    try:
        yield Command(process, log, record)
    finally:
        process.kill()
        process.wait()


def usage_of(process):
    """Its processor seconds and peak megabytes."""
    return sum(process.cpu_times()[:2]), _peak(Path(f"/proc/{process.pid}/status").read_text())


def _peak(status):
    found = re.search(r"VmHWM:\s*(\d+)", status)
    return round(int(found[1]) / 1024) if found else 0


def _usage(wall_seconds, cpu_seconds, peak_megabytes):
    return {
        "wall_seconds": round(wall_seconds, 2),
        "cpu_seconds": round(cpu_seconds, 2),
        "peak_megabytes": peak_megabytes,
    }
