"""The time to the reference's exact match, against the reference's own. It takes over an hour."""

import os
import subprocess
import sys
import time
from pathlib import Path

from step_datagen import GenerateSettings, generate, parse
from step_eval import HeldOutSettings, measure_held_out
from tests.trainer.small_models import json_lines

MODEL, TARGET, MOST_OF_THE_TIME = "google-t5/t5-small", 44.2, 0.25
REFERENCE = "--batch-size 32 --learning-rate 1e-3 --dropout 0 --rule-scale 16 --eval-instances 0"
REFERENCE_STEPS, TIMED_STEPS = 3350, 40


def pretrain(*flags):
    """The seconds of the whole process, on one thread."""
    command = [sys.executable, "-m", "step_trainer", "pretrain", "--device", "cpu", *flags]
    start = time.perf_counter()
    subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True)
    return time.perf_counter() - start


def test_the_speedrun(shared, tmp_path):
    corpus = [shared / "data/c4/*.json.gz", shared / "data/ud-ewt/en_ewt-ud-train.conllu.gz"]
    trees, data, reference, fast = (
        tmp_path / name for name in ("trees", "data", "reference", "fast")
    )
    parse(corpus, trees, workers=1)
    sentences = {"min_words": 3, "max_words": 10, "held_out": 0.05}
    generate(trees, data, GenerateSettings(tokenizer=MODEL, per_sentence=20, **sentences))

    timed = "--max-steps", str(TIMED_STEPS), *REFERENCE.split()
    pretrain("--model", MODEL, "--data", data, "--out", reference, *timed)
    steps = [row["seconds"] for row in json_lines(reference / "metrics.jsonl")]
    yardstick = sum(steps) / TIMED_STEPS * REFERENCE_STEPS
    config = Path(__file__).with_name("speedrun.toml")
    seconds = pretrain("--config", config, "--trees", trees, "--out", fast)

    scores = measure_held_out(fast, data, None, HeldOutSettings(limit=2000)).scores
    exact_match = scores["own"]["exact_match"].mean
    print(f"\nexact match {exact_match:.1f} in {seconds / yardstick:.3f} of the reference")
    assert exact_match >= TARGET and seconds <= MOST_OF_THE_TIME * yardstick
