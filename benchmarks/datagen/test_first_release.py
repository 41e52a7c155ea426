"""`parse` as a whole process beside the first release, which git gives us."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from tests.conftest import ROOT

FIRST_RELEASE = "a2ff390"


def test_parsing_c4(shared, tmp_path):
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", FIRST_RELEASE, "packages"])
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive, check=True)
    core = min(os.sched_getaffinity(0))

    def seconds(root, out):
        command = ["taskset", "-c", str(core), sys.executable, "-m", "step_datagen", "parse"]
        command += [shared / "data/c4", "--workers", "1", "--out", tmp_path / out]
        sources = os.pathsep.join(map(str, root.glob("packages/*/src")))
        with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": sources}) as process:
            _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        return usage.ru_utime + usage.ru_stime

    # They share one core, so that a machine whose speed drifts slows both alike.
    with ThreadPoolExecutor() as pool:
        before = pool.submit(seconds, tmp_path, "before")
        now = (seconds(ROOT, "first") + seconds(ROOT, "second")) / 2
    print(f"\n{now:.1f} s, the first release {before.result():.1f} s: {before.result() / now:.2f}x")
    assert before.result() >= 2 * now
