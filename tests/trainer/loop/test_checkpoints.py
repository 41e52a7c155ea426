"""version_1/ is a stopped run of a STEP model with 34 tokens, fine-tuned to swap two letters."""

import json
import shutil
from pathlib import Path

from step_trainer import load
from step_trainer.loop.checkpoints import TrainingFolder
from step_trainer.loop.optimizers import make_optimizer, restore_optimizer

STORED = Path(__file__).parent / "version_1"


def test_a_version_1_model_predicts_what_it_learnt():
    model = load(STORED)
    assert model.predict(["ab", "cd"]) == ["ba", "dc"]
    assert (model.card.kind, model.card.epoch, model.prefix.shape) == ("step", 150, (2, 12))
    assert model.rule_ids({"nsubj": "rev"}) == ((0, 1),)


def test_a_version_1_run_can_be_taken_up(tmp_path):
    folder, model = TrainingFolder(shutil.copytree(STORED, tmp_path / "run")), load(STORED)
    with folder.open(json.loads((STORED / "run.json").read_text())["settings"]):
        state, tensors = folder.restore(model)
    optimizer = make_optimizer("adafactor", [model.prefix], 1.0)
    restore_optimizer(optimizer, model, {n.partition("/")[2]: t for n, t in tensors.items()})
    assert state.step == optimizer.state[model.prefix]["step"] == 150
    assert optimizer.state[model.prefix]["exp_avg_sq_col"].shape == (12,)
