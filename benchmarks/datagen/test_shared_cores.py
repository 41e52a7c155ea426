"""What torch's threads cost on two idle cores, and beside a program that keeps one of them busy.

Run as a script, it prints the seconds of a fine-tuning step and of a prediction.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import pairwise
from statistics import median

import pytest

import step_trainer
from step_datagen import read_pairs

THREAD_VARIABLES = ("OMP_", "GOMP_", "KMP_", "MKL_")
OUR_DEFAULT = {}
OPENMP_DEFAULT = {"GOMP_SPINCOUNT": "300000"}


def timings():
    model = step_trainer.load("step-small", "cpu")
    pairs = read_pairs("examples/passive.tsv")[:32]
    times = []
    settings = step_trainer.FinetuneSettings(epochs=5)
    step_trainer.finetune(model, pairs, settings, after_epoch=lambda *_: note_time(times))
    epoch = median(end - start for start, end in pairwise(times))
    times = [time.perf_counter()]
    for _ in range(5):
        model.predict([source for source, _ in pairs[:16]])
        note_time(times)
    prediction = median(end - start for start, end in pairwise(times))
    return {"epoch": epoch, "prediction": prediction}


def note_time(times):
    times.append(time.perf_counter())
    return len(times)  # As an epoch's score.


def on_two_cores():
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])


def measure(variables):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(THREAD_VARIABLES)}
    environment = inherited | {"OMP_NUM_THREADS": "2"} | variables
    command = [sys.executable, __file__]
    return json.loads(subprocess.check_output(command, env=environment, preexec_fn=on_two_cores))


@contextmanager
def one_busy_core():
    with subprocess.Popen([sys.executable, "-c", "while 1: 0"], preexec_fn=on_two_cores) as other:
        try:
            yield
        finally:
            other.kill()


@pytest.mark.skipif(sys.platform != "linux" or os.cpu_count() < 2, reason="needs two Linux cores")
def test_a_busy_core_costs_about_its_share():
    idle = measure(OUR_DEFAULT)
    idle_spinning = measure(OPENMP_DEFAULT)
    with one_busy_core():
        busy = measure(OUR_DEFAULT)
        busy_spinning = measure(OPENMP_DEFAULT)
    for work in idle:
        print(
            f"\n{work}: {idle[work]:.2f} s idle and {busy[work]:.2f} s busy. With OpenMP's own "
            f"default, {idle_spinning[work]:.2f} and {busy_spinning[work]:.2f}."
        )
    for work in idle:
        assert idle[work] <= 1.15 * idle_spinning[work]
        assert busy[work] <= 2 * idle[work]


if __name__ == "__main__":
    print(json.dumps(timings()))
