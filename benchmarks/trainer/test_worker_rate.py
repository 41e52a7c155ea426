import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from step_datagen import parse

RELEASE = "8ceb83d"
ROOT = Path(__file__).parents[2]
MODEL, ROUNDS, TARGET = "google-t5/t5-small", 3, 3


@pytest.fixture(scope="module")
def release_environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.check_output(["git", "archive", RELEASE, "packages"], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return {"RELEASE": "1", "PYTHONPATH": os.pathsep.join(map(str, folder.glob("packages/*/src")))}


@pytest.fixture(scope="module")
def trees(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("parsed") / "trees"
    parse(sorted((shared / "data/c4").iterdir()), folder, workers=1)
    return folder


def measure(arguments, environment):
    command = [sys.executable, Path(__file__).with_name("worker_rate.py"), *map(str, arguments)]
    return json.loads(subprocess.check_output(command, env=os.environ | environment))


@pytest.mark.parametrize("edit_share", [0, 0.5])
@pytest.mark.parametrize("batch_size", [24, 512])
def test_one_worker_beside_the_releases(
    benchmark, release_environment, trees, batch_size, edit_share
):
    arguments = trees, MODEL, batch_size, edit_share

    def in_turns():
        return [
            (measure(arguments, release_environment), measure(arguments, {})) for _ in range(ROUNDS)
        ]

    rounds = benchmark.pedantic(in_turns, rounds=1)
    release, ours = (max(run["rate"] for run in runs) for runs in zip(*rounds, strict=True))
    benchmark.extra_info.update(instances_per_second=ours, release=release)
    print(f"\n{ours:,.0f} instances a second, the release {release:,.0f}: {ours / release:.2f}x")
    # Edit rules inflect better than the release's did, so their instances may differ.
    assert edit_share or len({run["digest"] for runs in rounds for run in runs}) == 1
    assert ours / release >= TARGET
