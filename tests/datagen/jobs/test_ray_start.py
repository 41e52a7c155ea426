"""The README's cluster, for real: two network namespaces with one link and no route out."""

import os
import shlex
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from step_datagen import ParseSettings, parse
from step_datagen.jobs.ray_connection import QUIET, quiet_home
from tests.conftest import ROOT
from tests.datagen.cluster import PATIENCE_SECONDS, descendants, title, wait_until
from tests.datagen.folders import contents

HEAD, OTHER = "192.0.2.1", "192.0.2.2"
SMALL_NODE = "--num-cpus", "1", "--object-store-memory", str(100 << 20), '--resources={"TPU": 0}'


class Node:
    def __init__(self, pid, environment, folder):
        self.pid, self._environment, self._folder = pid, environment, folder

    def run(self, *command):
        """What the command prints. A file takes it, as Ray's daemons would keep a pipe open."""
        inside = (
            "nsenter",
            f"--target={self.pid}",
            "--net",
            "--pid",
            "--mount",
            f"--wd={self._folder}",
        )
        with tempfile.TemporaryFile("w+") as log:
            streams = {"stdout": log, "stderr": log, "timeout": PATIENCE_SECONDS}
            status = subprocess.call([*inside, *command], env=self._environment, **streams)
            log.seek(0)
            printed = log.read()
        assert status == 0, printed
        return printed


@contextmanager
def node(folder):
    """It has its own process ids too, so that all that it starts ends with it."""
    apart = (
        "unshare",
        "--net",
        "--pid",
        "--fork",
        "--kill-child",
        "--mount-proc",
        "sleep",
        "infinity",
    )
    with (
        quiet_home() as home,
        tempfile.TemporaryDirectory() as scratch,
        subprocess.Popen(apart) as first,
    ):
        environment = os.environ | QUIET | {"HOME": home, "RAY_TMPDIR": scratch}
        del environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]
        environment["PATH"] = f"{Path(sys.executable).parent}:{environment['PATH']}"
        environment["HF_HOME"] = os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface"))
        try:
            (init,) = wait_until(
                lambda: [p for p in descendants(first) if title(p).startswith("sleep")]
            )
            yield Node(init.pid, environment, folder)
        finally:
            first.kill()
            wait_until(lambda: not title(init))


@pytest.mark.namespaces
def test_the_readmes_lines_make_a_cluster_of_two_nodes(sample_text, tmp_path):
    block = next(b for b in (ROOT / "README.md").read_text().split("```") if "ray start" in b)
    lines = [
        shlex.split(line.replace("HEAD:", f"{HEAD}:"), True) for line in block.splitlines()[1:]
    ]
    token, start_head, start_other, parsing, _ = lines
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    with ExitStack() as stack:
        head, other = stack.enter_context(node(tmp_path)), stack.enter_context(node(tmp_path))
        link = f"ip link add link0 netns {head.pid} type veth peer name link0 netns {other.pid}"
        subprocess.run(link.split(), check=True)
        for one, address in (head, HEAD), (other, OTHER):
            for line in (
                f"address add {address}/30 dev link0",
                "link set link0 up",
                "link set lo up",
            ):
                one.run("ip", *line.split())
            assert one.run("ip", "route").split()[0] == "192.0.2.0/30"
            assert len(one.run("ip", "route").splitlines()) == 1

        assert QUIET["RAY_AUTH_TOKEN"] in head.run(*token)
        head.run(*start_head, "--node-ip-address", HEAD, "--include-dashboard=false", *SMALL_NODE)
        other.run(*start_other, "--node-ip-address", OTHER, *SMALL_NODE)
        assert "Nodes: 2. CPUs: 2." in head.run(*parsing)
    parse(sample_text, tmp_path / "alone", ParseSettings(unit_kb=1), workers=1)
    assert contents(tmp_path / "runs/ray-trees") == contents(tmp_path / "alone")
