"""Generation on one core, beside the yardstick."""

import os
import subprocess
import sys
from itertools import count
from pathlib import Path

from benchmarks.datagen.processes import cost
from step_datagen import Instances

ROOT = Path(__file__).parents[2]


def yardstick(treebank):
    """Its own figure, which leaves out its start and the loading of the tokenizer."""
    command = [sys.executable, ROOT / "benchmarks/yardsticks/baseline.py", treebank]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")}  # For the oracle.
    return int(subprocess.check_output(command, env=environment))


def test_generate_beside_the_yardstick(benchmark, ewt_train, tmp_path):
    repeated = tmp_path / "eight.conllu"
    repeated.write_bytes(ewt_train.read_bytes() * 8)
    folders = (tmp_path / str(n) for n in count())
    before = yardstick(ewt_train)
    benchmark.pedantic(
        lambda: cost("generate", repeated, "--workers", 1, "--out", next(folders)), rounds=3
    )
    theirs = max(before, yardstick(ewt_train))
    ours = len(Instances(tmp_path / "0")) / benchmark.stats.stats.median
    benchmark.extra_info.update(ours=ours, yardstick=theirs)
    print(f"\ninstances a second: {ours:,.0f}; yardstick {theirs:,}; {ours / theirs:.1f} times")
    assert ours >= 10 * theirs


def test_denoising(benchmark, shared, tmp_path):
    inputs = [shared / "data/c4"] * 10
    job = "generate", *inputs, "--objective", "denoise", "--workers", 1, "--out", tmp_path
    seconds = benchmark.pedantic(cost, job).seconds
    instances = Instances(tmp_path)
    print(f"\ndenoise: {len(instances) / seconds:,.0f} instances a second")
    assert instances.counts.documents == 15_500
