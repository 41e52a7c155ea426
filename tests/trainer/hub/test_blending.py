"""The base of a blend, and the paths that a card keeps for it."""

import json
import shutil

import pytest

from step_datagen import StepError
from step_trainer import FinetuneSettings, PretrainSettings, export, finetune, load, pretrain
from tests.trainer.small_models import same_weights

PAIRS = [("a b", "b a"), ("private words", "words private")]
BLENDED = FinetuneSettings(recipe="paper", epochs=1, blend=0.5)


@pytest.fixture
def pretrained(tiny_t5, data, tmp_path):
    base = shutil.copytree(tiny_t5, tmp_path / "base")
    settings = json.loads((base / "tokenizer_config.json").read_text())
    (base / "tokenizer_config.json").write_text(json.dumps(settings | {"name_or_path": str(base)}))
    pretrain(base, data["step"], tmp_path / "run", PretrainSettings(max_steps=1, batch_size=2))
    return tmp_path / "run"


@pytest.mark.parametrize("fate", ["gone", "changed"])
def test_a_blend_without_its_base_is_refused(fate, pretrained, step_model, data, tmp_path):
    if fate == "gone":
        shutil.rmtree(tmp_path / "base")
    else:
        step_model.network.save_pretrained(tmp_path / "base")
    with pytest.raises(StepError, match="--blend 1"):
        finetune(pretrained, PAIRS, BLENDED)
    with pytest.raises(StepError, match="--blend 1"):
        pretrain(pretrained, data["step"], tmp_path / "more", PretrainSettings(blend=0.5))
    assert finetune(pretrained, PAIRS, FinetuneSettings(epochs=1, blend=1)).card.finetuned


def test_a_run_that_has_begun_resumes_without_its_base(pretrained, tmp_path):
    finetune(pretrained, PAIRS, BLENDED, out=tmp_path / "tuned")
    shutil.rmtree(tmp_path / "base")
    longer = FinetuneSettings(recipe="paper", epochs=2, blend=0.5)
    assert finetune(pretrained, PAIRS, longer, out=tmp_path / "tuned").card.epoch == 2


def test_a_tuned_model_and_its_export_hold_no_local_path_and_no_dev_text(pretrained, tmp_path):
    out = tmp_path / "tuned"
    dev = [("a secret of the dev set", "b")]
    finetune(pretrained, PAIRS, BLENDED, dev=dev, out=out)
    (out / "dev-sources.json").write_text(json.dumps({"version": 1, "sources": [dev[0][0]]}))
    finetune(pretrained, PAIRS, BLENDED, dev=dev, out=out)
    export(out, tmp_path / "export")
    files = [*out.rglob("*"), *(tmp_path / "export").iterdir()]
    for content in (file.read_bytes() for file in files if file.is_file()):
        assert bytes(tmp_path) not in content and b"a secret" not in content


def test_lora_on_a_blend_keeps_the_origin_that_loading_needs(pretrained, tmp_path):
    settings = FinetuneSettings(recipe="paper", epochs=1, blend=0.5, lora_rank=1)
    tuned = finetune(pretrained, PAIRS, settings, out=tmp_path / "lora")
    assert same_weights(load(tmp_path / "lora"), tuned)
