"""Parsing as a whole process: its start, and what whole trees cost."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from tests.conftest import ROOT

BEFORE_WHOLE_TREES = "e8a86c9"


def sources_of(commit, folder):
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", commit, "packages"])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


def seconds(root, *arguments):
    """Processor time. All share one core, so that a machine whose speed drifts slows them alike."""
    command = ["taskset", "-c", str(min(os.sched_getaffinity(0))), sys.executable, *arguments]
    sources = os.pathsep.join(map(str, root.glob("packages/*/src")))
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": sources}) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime


def parsing(root, shared, out):
    job = "parse", shared / "data/c4", "--workers", "1", "--out", out
    return seconds(root, "-m", "step_datagen", *job)


def test_whole_trees_cost_at_most_a_tenth(shared, tmp_path):
    release = sources_of(BEFORE_WHOLE_TREES, tmp_path)
    with ThreadPoolExecutor() as pool:
        before = pool.submit(parsing, release, shared, tmp_path / "before")
        now = parsing(ROOT, shared, tmp_path / "now")
    print(f"\n{now:.1f} s, with bare trees {before.result():.1f} s: {now / before.result():.3f}x")
    assert now <= 1.1 * before.result()


def test_parse_texts_starts_within_a_second():
    script = "import step_datagen; step_datagen.parse_texts(['It rains.'])"
    start = min(seconds(ROOT, "-c", script) for _ in range(3))
    print(f"\nparse_texts: {start:.2f} s from the start of Python to its first tree")
    assert start < 1
