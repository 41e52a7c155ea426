"""`suggest` beside `predict` on 10,000 sentences: the commands' processor time and peak memory."""

import os
import subprocess
import sys
from itertools import islice

import pytest

import treeops
from step_datagen import read_pairs, write_pairs

SENTENCES = 10_000


@pytest.fixture(scope="module")
def model(shared, pytestconfig):
    folder = pytestconfig.cache.mkdir("labelling") / "negate"
    if not (folder / "step.json").exists():
        pairs = read_pairs(shared / "data/tasks/negate/train.tsv")[:100]
        train = folder.with_suffix(".tsv")
        write_pairs(train, [{"source": source, "target": target} for source, target in pairs])
        # In a process of its own, since a child's peak memory starts from its parent's.
        cost("finetune", "--train", train, "--out", folder)
    return folder


@pytest.fixture(scope="module")
def sentences(ewt_train):
    texts = dict.fromkeys(tree.text for tree in treeops.read_conllu(ewt_train))
    return list(islice((text for text in texts if len(text.split()) <= 30), SENTENCES))


def cost(*arguments):
    """The processor seconds and the peak megabytes of one command on one thread."""
    command = [sys.executable, "-m", "step_trainer", *map(str, arguments), "--device", "cpu"]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0
    seconds, megabytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
    print(f"\n{arguments[0]}: {seconds:.0f} s, {megabytes:.0f} MB", end="")
    return seconds, megabytes


def test_it_takes_at_most_twice_predicts_time_in_flat_memory(model, sentences, tmp_path):
    assert len(sentences) == SENTENCES
    pool, large = tmp_path / "10000.txt", tmp_path / "100000.txt"
    pool.write_text("\n".join(sentences), "utf-8")
    # Two words apart, so that they are no near-copies.
    openings = (
        "And so,|But then,|Even now,|At last,|In short,|Of course,|For once,|As ever,|By day,"
    )
    more = [f"{opening} {text}" for opening in openings.split("|") for text in sentences]
    large.write_text("\n".join([*sentences, *more]), "utf-8")

    seconds, megabytes = cost("suggest", pool, "--model", model, "--out", tmp_path / "a.tsv")
    _, large_megabytes = cost("suggest", large, "--model", model, "--out", tmp_path / "b.tsv")
    predict_seconds, _ = cost("predict", pool, "--model", model)
    assert seconds <= 2 * predict_seconds
    assert large_megabytes <= 1.15 * megabytes
