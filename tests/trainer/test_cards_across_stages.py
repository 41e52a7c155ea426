"""A card's record of the fine-tuning pairs is there exactly while the model is a fine-tuned one."""

import shutil
from pathlib import Path

import pytest

from step_trainer import read_card
from step_trainer.cli import main
from step_trainer.decoding import marks

STORED_RUNS = Path(__file__).parent / "version_1_runs"
FLAGS = "--batch-size 2 --precision fp32 --device cpu --save-every 3"
FINETUNE = (
    f"finetune --model pretrain/checkpoints/step-00000003 --train pairs.tsv --epochs 3 {FLAGS}"
)


@pytest.fixture(autouse=True)
def in_stored_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED_RUNS, tmp_path / "runs"))
    monkeypatch.setattr(marks, "_FEWEST_PAIRS", 4)  # As many as those runs have.


def test_a_finetuning_that_a_release_began_ends_with_the_record_of_a_new_one():
    for out in "finetune", "new":
        assert main(f"{FINETUNE} --out {out}".split()) == 0
    resumed = read_card("finetune")
    new = read_card("new")
    assert new.target_changes and resumed.target_changes == new.target_changes
    assert new.source_keys and resumed.source_keys == new.source_keys


def test_pretraining_a_finetuned_model_drops_the_record_of_its_task():
    assert main(f"{FINETUNE} --out tuned".split()) == 0
    assert read_card("tuned").sources and read_card("tuned").target_changes
    command = f"pretrain --model tuned --data instances --max-steps 1 {FLAGS} --out again"
    assert main(command.split()) == 0
    card = read_card("again")
    assert (card.finetuned, card.sources, card.target_changes) == (False, None, {})
