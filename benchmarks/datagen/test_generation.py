"""Generation on one core, beside the yardstick."""

import os
import random
import subprocess
import sys
import time
from itertools import count
from pathlib import Path
from unittest import mock

from transformers import AutoTokenizer

from benchmarks.datagen.processes import cost
from step_datagen import Instances
from tests import oracle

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


def test_generate_with_byte_level_bpe(ewt_train, tmp_path):
    name, repeated = "HuggingFaceTB/SmolLM2-135M", tmp_path / "eight.conllu"
    repeated.write_bytes(ewt_train.read_bytes() * 8)
    tokenizer = AutoTokenizer.from_pretrained(name, add_prefix_space=True)
    job = "generate", repeated, "--tokenizer", name, "--workers", 1, "--out", tmp_path / "out"
    seconds = cost(*job).seconds
    with open(ewt_train, encoding="utf-8") as lines, mock.patch.dict(sys.modules, oracle=oracle):
        from benchmarks.yardsticks import baseline

        start = time.perf_counter()
        theirs = len(list(baseline.generate(lines, tokenizer, random.Random(0))))
        theirs /= time.perf_counter() - start
    ours = len(Instances(tmp_path / "out")) / seconds
    print(f"\ninstances a second: {ours:,.0f}; yardstick {theirs:,.0f}; {ours / theirs:.1f} times")
    assert ours >= 5 * theirs


def test_denoising(benchmark, shared, tmp_path):
    inputs = [shared / "data/c4"] * 10
    job = "generate", *inputs, "--objective", "denoise", "--workers", 1, "--out", tmp_path
    seconds = benchmark.pedantic(cost, job).seconds
    instances = Instances(tmp_path)
    print(f"\ndenoise: {len(instances) / seconds:,.0f} instances a second")
    assert instances.counts.documents == 15_500
