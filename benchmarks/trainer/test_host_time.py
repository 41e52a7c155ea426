"""The host's time for a step, which limits a fast card, beside that of an earlier version."""

import os
import subprocess
import sys
from pathlib import Path
from statistics import median

import pytest

ROOT = Path(__file__).parents[2]
EARLIER = "8ceb83d"
"""The version whose step took an H100's host 80 ms."""
ROUNDS = 200


def stepping(checkout):
    sources = [checkout, *checkout.glob("packages/*/src"), os.environ.get("PYTHONPATH", "")]
    return subprocess.Popen(
        [sys.executable, Path(__file__).with_name("host_time.py")],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sources))},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def seconds_of_a_step(process):
    print(file=process.stdin, flush=True)
    return float(process.stdout.readline())


def test_the_hosts_time_for_a_step(tmp_path):
    archive = subprocess.run(["git", "archive", EARLIER], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("this needs the project's history")
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive.stdout, check=True)
    with stepping(tmp_path) as earlier, stepping(ROOT) as present:
        rounds = [(seconds_of_a_step(earlier), seconds_of_a_step(present)) for _ in range(ROUNDS)]
    before, now = map(median, zip(*rounds, strict=True))
    print(f"\n{1e3 * now:.1f} ms a step, {now / before:.2f} of the {1e3 * before:.1f} ms before")
    assert now / before <= 0.7
