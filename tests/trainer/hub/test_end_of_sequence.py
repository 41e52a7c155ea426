"""GPT-2's and BART's settings name no end-of-sequence, and the first release took the word `None`.

That release wrote the folders in `ends_in_none/`, from a tiny GPT-2 that has such a tokenizer.
"""

import json
import shutil
from pathlib import Path

import pytest

from step_datagen import Instances
from step_trainer import FinetuneSettings, PretrainSettings, export, finetune, load, pretrain
from step_trainer.data.pretraining_data import require_tokenizer
from tests.trainer.stock_transformers import run_here

END, NONE = 0, 272
TUNED = "tuned/checkpoints/step-00000060"
PAIRS = [("red cat", "cat red"), ("big dog", "dog big")]
CODE = [("red cat", "f(x=None)"), ("None", "None is None")]


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(
        shutil.copytree(Path(__file__).with_name("ends_in_none"), tmp_path / "stored")
    )


def settings(epochs):
    return FinetuneSettings(recipe="paper", epochs=epochs, learning_rate=2e-2, dropout=0)


@pytest.mark.parametrize("name", [TUNED, "lora"])
def test_a_stored_model_gives_the_outputs_that_it_gave(name):
    texts, outputs = ["red cat", "big dog", " big \xa0 dog "], ["cat red", "dog big", "dog big"]
    load(name).save("copy")
    export(name, "exported")
    assert load(name).predict(texts) == load("copy").predict(texts) == outputs
    assert run_here("exported", texts) == outputs


def test_a_stored_run_goes_on_with_its_own_end():
    tuned = finetune("base", PAIRS, settings(61), out="tuned")
    assert tuned.predict(["red cat"]) == load("tuned").predict(["red cat"]) == ["cat red"]
    assert tuned.tokenizer.eos_id == NONE
    assert finetune("base", PAIRS, settings(62), out="tuned").tokenizer.eos_id == NONE


@pytest.mark.parametrize(("start", "end"), [("base", END), (TUNED, NONE)])
def test_the_word_none_is_text(start, end):
    finetune(start, CODE, settings(80), out="code")
    export("code", "exported")
    sources, targets = map(list, zip(*CODE, strict=True))
    assert load("code").predict(sources) == run_here("exported", sources) == targets
    assert json.loads(Path("exported/generation_config.json").read_text())["eos_token_id"] == end


@pytest.mark.parametrize(("start", "end"), [("base", END), (TUNED, NONE)])
def test_stored_instances_end_as_the_model_does_that_learns_them(start, end):
    assert {(i.source_ids[-1], i.target_ids[-1]) for i in Instances("instances")} == {(END, END)}
    pretrain(start, "instances", "model", PretrainSettings(max_steps=1, batch_size=2, lora_rank=1))
    model, instances = load("model"), Instances("instances")
    require_tokenizer(instances, model.tokenizer)
    assert {i.target_ids[-1] for i in instances} == {model.tokenizer.eos_id} == {end}
    assert [i.target for i in instances] == [i.target for i in Instances("instances")]
