"""The models that come with the package, on their real weights."""

import re

import pytest
from huggingface_hub import ModelCard

from step_datagen import GenerateSettings, StepError
from step_trainer import FinetuneSettings, PretrainSettings, export, finetune, load, pretrain
from step_trainer.hub.names import BUNDLED
from tests.conftest import ROOT
from tests.test_docs import commands_in, output_of


@pytest.mark.parametrize("name", BUNDLED)
def test_it_fits_its_megabytes_with_its_terms(name):
    sizes = {file.name: file.stat().st_size for file in BUNDLED[name].iterdir()}
    assert "LICENSE.md" in sizes
    assert sum(sizes.values()) <= (48e6 if name == "step-base" else 12e6)


def test_step_base_follows_its_rules():
    model = load("step-base")
    rules = {"obj": "bracket", "det": "rev"}
    assert model.predict(["Mary saw a cat"], rules) == ["Mary saw ( obj cat a )"]
    assert model.predict(["The dog chased a cat ."], {"nsubj": "ignore-dep"}) == ["chased a cat ."]


def test_it_prints_what_the_tutorial_shows():
    page = (ROOT / "docs/tutorials/pretraining.md").read_text(encoding="utf-8")
    shown = re.findall(r"^(echo .* --model step-small .*)\n# (.*)$", page, re.MULTILINE)
    assert shown
    for command, output in shown:
        assert output_of(commands_in(command)[0]) == f"{output}\n"


def test_a_misspelling_of_its_name_gets_a_hint_and_another_name_gets_none(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    for name, is_near in ("step_small", True), ("STEP-smal", True), ("mt5-small", False):
        with pytest.raises(StepError, match=f"cannot load the model {name}") as raised:
            load(name)
        assert str(raised.value).endswith("Did you mean 'step-small'?") == is_near


def test_a_model_that_is_made_from_it_has_its_licence_and_credit(treebank, tmp_path):
    settings = PretrainSettings(max_steps=1, batch_size=1, lora_rank=1, eval_instances=0)
    pretrain("step-small", treebank, tmp_path / "more", settings, from_trees=GenerateSettings())
    finetune(
        tmp_path / "more", [("a b", "b a")], FinetuneSettings(epochs=1), out=tmp_path / "tuned"
    )
    assert load(tmp_path / "tuned").card.adapters.base == "step-small"
    export(tmp_path / "tuned", tmp_path / "exported")
    card = ModelCard.load(tmp_path / "exported/README.md")
    assert (card.data.license, card.data.base_model) == ("cc-by-sa-4.0", "google-t5/t5-small")
    for credit in "`step-small`", "English-EWT", "Stanford University", "Apache", "ODC-BY":
        assert credit in card.text
    assert "Apache License" in (tmp_path / "exported/LICENSE-APACHE-2.0.txt").read_text()
