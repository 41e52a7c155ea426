"""Real Ray. Whatever dies, the folder is byte for byte that of one undisturbed worker."""

import json
import ntpath
import os
import posixpath
import subprocess
import sys
from contextlib import contextmanager, nullcontext, suppress
from importlib.util import find_spec
from pathlib import Path

import jsonschema
import psutil
import pytest
import yaml

from benchmarks.rehearsal.report import failed_checks
from benchmarks.rehearsal.stages import Rehearsal, Settings
from step_datagen import ParseSettings, generate, parse
from step_datagen.jobs.ray_connection import QUIET, connect
from tests.datagen.cluster import (
    PATIENCE_SECONDS,
    addresses,
    descendants,
    driver,
    title,
    two_nodes,
    wait_until,
)
from tests.datagen.folders import contents

UNIT_KB = 2


@pytest.fixture(scope="module")
def shared_cluster():
    with two_nodes() as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    shared_cluster.restore()
    return shared_cluster


@pytest.fixture(scope="module")
def files(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    for name in "ab":
        (folder / f"{name}.jsonl").write_bytes(corpus.read_bytes() * 16)
    return folder


@pytest.fixture(scope="module")
def undisturbed(files, tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    parse(files, folder, ParseSettings(unit_kb=UNIT_KB), workers=1)
    return contents(folder)


@pytest.fixture
def job(cluster, files, undisturbed, tmp_path):
    class Job:
        out, log = tmp_path / "out", tmp_path / "log"

        def finished_units(self):
            return list(self.out.glob("work/*.receipt"))

        @contextmanager
        def running(self, *flags):
            flags = "--unit-kb", UNIT_KB, "--ray-address", cluster.address, *flags
            with driver("parse", files, "--out", self.out, *flags, log=self.log) as process:
                yield process

        @contextmanager
        def in_mid_run(self, actors):
            wait_until(lambda: not cluster.actors())
            with self.running() as process:
                wait_until(lambda: self.finished_units() and len(cluster.actors()) == actors)
                yield process

        def assert_ends_well(self, process):
            assert process.wait(PATIENCE_SECONDS) == 0, self.log.read_text()
            assert contents(self.out) == undisturbed

    return Job()


def test_an_actor_is_killed(cluster, job):
    with job.in_mid_run(actors=2) as process:
        wait_until(lambda: [a for a in cluster.actors() if ".run" in title(a)])[0].kill()
        job.assert_ends_well(process)
    assert job.log.read_text().count("A worker died") == 1
    assert all(address.is_loopback for address in addresses(descendants(cluster.process)))


def test_a_node_is_killed_and_another_joins(cluster, job):
    def on_head(actor):
        return "GPU,1" not in title(next(p for p in actor.parents() if "raylet" in p.name()))

    with job.in_mid_run(actors=2) as process:
        # With the head's actor frozen, any progress is the other node's.
        frozen = next(filter(on_head, cluster.actors()))
        frozen.suspend()
        before = len(job.finished_units())
        wait_until(lambda: len(job.finished_units()) > before + 1)
        cluster.kill_node()
        wait_until(lambda: "A worker died" in job.log.read_text())
        before = len(job.finished_units())
        cluster.add_node()
        wait_until(lambda: len(job.finished_units()) > before + 1)
        frozen.resume()
        job.assert_ends_well(process)


HELD_ITEMS = """
import os, sys, time
from pathlib import Path
from step_datagen import WorkerSettings
from step_datagen.jobs.workers import open_workers
from step_datagen.storage.folder import Folder

address, folder = sys.argv[1], Path(sys.argv[2])

def task(item):
    (folder / f"{item}-{os.getpid()}.started").touch()
    while not (folder / f"{item}.released").exists():
        time.sleep(0.1)

with open_workers(Folder(folder), WorkerSettings(ray_address=address), 0) as workers:
    for item, _ in workers.map(task, range(7)):
        (folder / f"{item}.received").touch()
"""


def test_a_node_with_many_idle_actors_is_lost_during_the_last_unit(cluster, tmp_path):
    def starts():
        return [tuple(map(int, file.stem.split("-"))) for file in tmp_path.glob("*.started")]

    def is_doomed(pid):
        return "CPU,5" in title(psutil.Process(pid).parent())

    def finish(item):
        (tmp_path / f"{item}.released").touch()
        wait_until(lambda: (tmp_path / f"{item}.received").exists() or process.poll() is not None)
        assert process.poll() is None, (tmp_path / "log").read_text()

    cluster.add_node(cpus=5)
    command = [sys.executable, "-c", HELD_ITEMS, cluster.address, tmp_path]
    with (tmp_path / "log").open("w") as log:
        process = subprocess.Popen(command, env=os.environ | QUIET, stderr=log)
    try:
        wait_until(lambda: len(starts()) == 7)
        # The doomed workers fall idle last, which makes them the first in line for more work.
        doomed, items = zip(*sorted((is_doomed(pid), item) for item, pid in starts()), strict=True)
        assert sum(doomed) == 5
        for item in items[:-1]:
            finish(item)
        cluster.kill_node()
        (tmp_path / f"{items[-1]}.released").touch()
        assert process.wait(PATIENCE_SECONDS) == 0, (tmp_path / "log").read_text()
    finally:
        process.kill()
        process.wait()
    assert sorted(item for item, _ in starts()) == sorted([*items, items[-1]])
    assert (tmp_path / "log").read_text().count("A worker died") == 1


def test_the_driver_is_killed(cluster, job):
    with job.in_mid_run(actors=2) as process:
        wait_until(lambda: len(job.finished_units()) > 10)
        process.kill()
    wait_until(lambda: not cluster.actors())
    assert not (job.out / "manifest.json").exists()
    shards = [job.out / f"{receipt.stem}.msgpack.zst" for receipt in job.finished_units()]
    written = [shard.stat().st_mtime_ns for shard in shards]
    with job.running("--workers", 1) as process:
        job.assert_ends_well(process)
    assert [shard.stat().st_mtime_ns for shard in shards] == written


def test_a_folder_that_the_workers_cannot_see(cluster, treebank, tmp_path):
    flags = "--out", "memory://only-in-the-driver", "--ray-address", cluster.address
    with driver("parse", treebank, *flags, log=tmp_path / "log") as process:
        assert process.wait(PATIENCE_SECONDS) == 1
    assert "cannot see memory://only-in-the-driver" in (tmp_path / "log").read_text()
    assert "Traceback" not in (tmp_path / "log").read_text()


def test_a_submitted_job_with_a_share_of_a_gpu(cluster, treebank, tmp_path):
    generate(treebank, tmp_path / "alone", workers=1)
    script = Path(sys.executable).with_name
    # The cluster's home has no cache, and its workers are not meant to need one.
    cache = "--runtime-env-json", f'{{"env_vars": {{"HOME": "{Path.home()}"}}}}'
    job = script("step-datagen"), "generate", treebank, "--out", tmp_path / "out"
    job += "--gpus-per-worker", "0.5"
    done = subprocess.run(
        [script("ray"), "job", "submit", "--address", cluster.dashboard, *cache, "--", *job],
        env=os.environ | QUIET,
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Working on the Ray cluster" in done.stdout and "Nodes: 2." in done.stdout
    assert contents(tmp_path / "out") == contents(tmp_path / "alone")


def test_a_local_ray_stays_on_loopback_and_ends_with_the_job(corpus, tmp_path):
    """Also in a program that has imported Ray with its defaults, and for a user's mistake."""
    (tmp_path / "bad.jsonl").write_bytes(corpus.read_bytes() + b"oops\n" + corpus.read_bytes())
    script = """
import ray
from step_datagen.cli import main
from step_datagen.jobs import repeats
repeats._AT_ONCE, repeats._MOST_BUCKETS = 20, 2
job = ["generate", "bad.jsonl", "--unit-kb", "1", "--deduplicate", "--out"]
assert main([*job, "two", "--workers", "2"]) == 1
assert main([*job, "two", "--workers", "2", "--skip-bad-lines"]) == 0
assert main([*job, "one", "--workers", "1", "--skip-bad-lines"]) == 0
"""
    seen, processes, niceness = set(), set(), set()
    with (
        (tmp_path / "log").open("w") as log,
        subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, stderr=log) as process,
    ):
        while process.poll() is None:
            processes.update(descendants(process))
            seen |= addresses([psutil.Process(process.pid), *processes])
            with suppress(psutil.NoSuchProcess):
                niceness.update(p.nice() for p in processes if title(p).startswith("ray::_Actor"))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.3)
    log = (tmp_path / "log").read_text()
    assert process.returncode == 0, log
    assert "bad.jsonl, line 31: this is no JSON" in log
    assert "Traceback" not in log
    assert seen
    assert niceness == {psutil.Process().nice()}, "workers get a fair share of a busy machine"
    assert all(address.is_loopback for address in seen)
    assert contents(tmp_path / "two") == contents(tmp_path / "one")
    wait_until(lambda: not any(map(title, processes)))


def test_a_local_ray_gets_its_quiet_home_on_windows_too(monkeypatch):
    """Ray asks the metadata addresses unless `expanduser` leads it to that file."""
    import ray

    found = []

    def init(runtime_env, **_):
        for system in posixpath, ntpath:
            found.append(Path(system.expanduser("~/ray_bootstrap_config.yaml")).read_text())
        assert runtime_env["env_vars"] == {"HOME": home, "USERPROFILE": home}

    monkeypatch.setenv("USERPROFILE", home := str(Path.home()))
    monkeypatch.setattr(ray, "init", init)
    with connect(None, 2):
        assert ntpath.expanduser("~") == home
    assert found == ["{}", "{}"]


def test_the_cluster_config_fits_rays_schema():
    root = Path(__file__).parents[3]
    config = yaml.safe_load((root / "deploy/aws.yaml").read_text())
    schema = Path(find_spec("ray").origin).with_name("autoscaler") / "ray-schema.json"
    jsonschema.validate(config, json.loads(schema.read_text()))
    mounted = config["file_mounts"]
    assert mounted.pop("~/.ray/auth_token") and all((root / f).is_dir() for f in mounted.values())
    nodes = [node["node_config"] for node in config["available_node_types"].values()]
    assert all({"ImageId", "IamInstanceProfile"} <= node.keys() for node in nodes)


@pytest.mark.parametrize("workers", ["1", "2", "of a cluster"])
def test_sigterm_ends_a_job_with_one_line(cluster, files, tmp_path, workers):
    where = ("--workers", workers) if workers.isdigit() else ("--ray-address", cluster.address)
    flags = "--unit-kb", UNIT_KB, "--out", tmp_path / "out", *where
    with driver("parse", files, *flags, log=tmp_path / "log") as process:
        wait_until(lambda: list(tmp_path.glob("out/work/*.receipt")))
        children = descendants(process)
        process.terminate()
        assert process.wait(PATIENCE_SECONDS) == 143
    log = (tmp_path / "log").read_text()
    assert log.endswith("step-datagen: terminated\n")
    assert "SIGTERM" not in log and "Traceback" not in log
    wait_until(lambda: not any(map(title, children)))


def test_a_small_rehearsal(cluster, shared, tiny_t5, tmp_path):
    settings = Settings(sentences=3000, unit_kb=2, model=str(tiny_t5))
    cluster.add_node()
    report = Rehearsal(tmp_path, shared / "data", settings).run(lambda: nullcontext(cluster))
    timed = {"pretrain_start_within_twice"}
    assert failed_checks(report) <= timed, report
    assert contents(tmp_path / "cluster/generate") == contents(tmp_path / "alone/generate")
    for command in "parse", "generate":
        stage = report["stages"][f"cluster/{command}"]
        assert 0 < stage["units_at_node_kill"] < stage["units_at_driver_kill"] < stage["units"]
        assert stage["workers_died"] and stage["worker_peak_megabytes"] > 0

    # Finished stages are kept, so this needs no cluster. The folders are compared anew.
    next(tmp_path.glob("cluster/parse/*.zst")).write_bytes(b"other bytes")
    again = Rehearsal(tmp_path, shared / "data", settings).run(pytest.fail)
    assert again["stages"] == report["stages"]
    assert failed_checks(again) - timed == {"same_trees"}
