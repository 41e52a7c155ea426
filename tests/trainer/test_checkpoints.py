"""Folders of format version 1, which an earlier release wrote.

version_1/ is a stopped run of a STEP model with 34 tokens, fine-tuned to swap two letters.
version_1_runs/ has the runs of `COMMANDS` with their inputs. Each has logged all six steps, and has
only the checkpoint of the third, as if it was killed before its last save.
"""

import shutil
from pathlib import Path

import pytest

from step_trainer import load
from step_trainer.cli import main
from tests.trainer.small_models import json_lines

STORED = Path(__file__).parent / "version_1"
COMMANDS = {
    "pretrain": "pretrain --model base --data instances --max-steps 6 --learning-rate 0.05",
    "pretrain-trees": "pretrain --model base --trees sentences.conllu --max-steps 6 --held-out 0 "
    "--operation rev --operation bracket --optimizer scaled-adam",
    "finetune": "finetune --model pretrain/checkpoints/step-00000003 --train pairs.tsv --epochs 3",
}


def test_a_version_1_model_predicts_what_it_learnt():
    model = load(STORED / "checkpoints/step-00000150")
    assert model.predict(["ab", "cd"]) == ["ba", "dc"]
    assert (model.card.kind, model.card.epoch, model.prefix.shape) == ("step", 150, (2, 12))
    assert model.rule_ids({"nsubj": "rev"}) == ((0, 1),)


@pytest.mark.parametrize("out", COMMANDS)
def test_a_version_1_run_goes_on_as_it_would_have(out, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED.with_name("version_1_runs"), tmp_path / "runs"))
    logged = json_lines(Path(out, "metrics.jsonl"))
    flags = f"--batch-size 2 --precision fp32 --device cpu --save-every 3 --out {out}"
    assert main([*COMMANDS[out].split(), *flags.split()]) == 0
    rows = json_lines(Path(out, "metrics.jsonl"))
    # A row that was written again has another time.
    assert [row == old for row, old in zip(rows, logged, strict=True)] == [True] * 3 + [False] * 3
    # The last two losses depend on the optimizer's stored state.
    assert [row["loss"] for row in rows] == pytest.approx([row["loss"] for row in logged], rel=1e-4)
    assert load(out, "cpu").card.stages[-1].steps == 6
