"""What `pretrain` says before it loads anything, and at its start."""

import subprocess
import sys

import pytest
from msgspec.structs import replace

from step_datagen import GenerateSettings
from step_trainer import PretrainSettings, pretrain

WITHOUT_TORCH = """
import sys
from step_trainer.cli import main
status = main(sys.argv[1:])
sys.exit(99 if "torch" in sys.modules else status)
"""


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--data {missing} --out {new}", "missing"),
        ("--trees {missing} --out {new}", "no such file"),
        ("--data {step} --denoise {missing} --out {new}", "missing"),
        ("--data {step} --out {step}", "--out"),
        ("--data {dep-parse} --out {used}", "the data has changed"),
        ("--data {step} --denoise {denoise} --out {used}", "the --denoise data has changed"),
        ("--data {step} --seed 7 --out {used}", "seed was 0 and is now 7"),
    ],
)
def test_a_mistake_is_named_before_torch_is_imported(data, step_folder, tmp_path, flags, message):
    paths = data | {"missing": tmp_path / "missing", "new": tmp_path / "new", "used": step_folder}
    arguments = [flag.format_map(paths) for flag in flags.split()]
    command = [sys.executable, "-c", WITHOUT_TORCH, "pretrain", "--model", "step-small", *arguments]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 1 and message in ended.stderr
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("from_trees", [None, GenerateSettings(held_out=0.2)])
@pytest.mark.parametrize(("earlier", "warns"), [(0.05, True), (0.2, False), (0.3, False)])
def test_a_model_that_held_out_less_than_its_data_is_warned_of(
    step_model, data, treebank, tmp_path, caplog, from_trees, earlier, warns
):
    model = step_model.copy()
    model.card = replace(model.card, held_out=earlier)
    settings = PretrainSettings(max_steps=1, batch_size=1, eval_instances=0)
    inputs = treebank if from_trees else data["step"]
    pretrain(model, inputs, tmp_path, settings, from_trees=from_trees)
    assert ("needs data that is generated with --held-out 0.05" in caplog.text) == warns
    assert ("--held-out" in caplog.text) == warns
