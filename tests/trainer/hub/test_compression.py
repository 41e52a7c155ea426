import json
import runpy
import shutil

import pytest
import torch

from step_datagen import StepError
from step_trainer import FinetuneSettings, PretrainSettings, finetune, load, pretrain
from step_trainer.hub.compression import _Rounding, _Sensitivity, compress
from tests.conftest import ROOT
from tests.trainer.small_models import cut, same_weights

MEGABYTES = 0.045


@pytest.fixture(scope="module")
def trained(tiny_t5, data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    settings = PretrainSettings(max_steps=3, batch_size=4, learning_rate=0.01, eval_instances=0)
    pretrain(tiny_t5, data["step"], folder, settings)
    return folder


@pytest.fixture(scope="module")
def compressed(trained, tiny_t5, data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compressed") / "model"
    compress(trained, str(tiny_t5), data["step"], folder, MEGABYTES)
    return folder


def distance(first, second):
    pairs = zip(first.network.parameters(), second.network.parameters(), strict=True)
    return sum((a - b).detach().square().sum() for a, b in pairs).sqrt()


def test_it_fits_and_is_near_the_model(compressed, trained, plain_model):
    assert sum(file.stat().st_size for file in compressed.iterdir()) <= MEGABYTES * 1e6
    small, whole = load(compressed), load(trained)
    assert 0 < distance(small, whole) < 0.2 * distance(plain_model, whole)
    assert small.card == whole.card and small.relation_embeddings.equal(whole.relation_embeddings)


def test_errors_are_made_up_for_in_correlated_inputs():
    torch.manual_seed(0)
    inputs = torch.randn(2000, 8) @ torch.randn(8, 100) + 0.3 * torch.randn(2000, 100)
    matrix = torch.randn(50, 100)
    rounded = _Rounding(matrix, _Sensitivity(inputs.T @ inputs, torch.ones(50))).round(20.0)
    steps = rounded.row_scales[:, None] * rounded.column_scales
    nearest = (matrix / steps).round() * steps
    ours, theirs = ((inputs @ (near - matrix).T).norm() for near in (rounded.values(), nearest))
    assert ours < 0.5 * theirs


@pytest.mark.parametrize("lora_rank", [None, 2])
def test_a_model_that_is_tuned_from_it_opens_again(compressed, tmp_path, lora_rank):
    settings = FinetuneSettings(epochs=1, lora_rank=lora_rank)
    tuned = finetune(compressed, [("a b", "b a")], settings, out=tmp_path)
    assert same_weights(load(tmp_path), tuned)


def test_another_base_is_refused(compressed, trained, tmp_path):
    stored = shutil.copytree(compressed, tmp_path / "model") / "base.json"
    stored.write_text(json.dumps(json.loads(stored.read_text()) | {"name": str(trained)}))
    with pytest.raises(StepError, match="not the ones it was made from"):
        load(stored.parent)


@pytest.mark.parametrize("name", ["base.json", "difference.safetensors.gz", "step.safetensors"])
@pytest.mark.parametrize("damage", [cut, lambda path: path.unlink()], ids=["cut", "missing"])
def test_damage_is_named(compressed, tmp_path, name, damage):
    damage(shutil.copytree(compressed, tmp_path / "model") / name)
    with pytest.raises(StepError, match=name):
        load(tmp_path / "model")


def test_too_little_room_is_refused(trained, tiny_t5, data, tmp_path):
    with pytest.raises(StepError, match="at the least"):
        compress(trained, str(tiny_t5), data["step"], tmp_path / "model", 0.001)
    assert not (tmp_path / "model").exists()


def test_a_finished_folder_is_not_taken_for_another_size(compressed, trained, tiny_t5, data):
    with pytest.raises(StepError, match=r"max-mb was 0\.045 and is now 1"):
        compress(trained, str(tiny_t5), data["step"], compressed, 1)


def test_the_maintainers_script_compresses_by_trees(
    trained, treebank, plain_model, tmp_path, monkeypatch
):
    arguments = trained, treebank, tmp_path / "model", "--max-mb", MEGABYTES
    monkeypatch.setattr("sys.argv", ["compress.py", *map(str, arguments)])
    runpy.run_path(str(ROOT / "packages/trainer/compress.py"), run_name="__main__")
    whole = load(trained)
    assert 0 < distance(load(tmp_path / "model"), whole) < 0.2 * distance(plain_model, whole)
